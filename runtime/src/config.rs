//! The environment's settings, parsed once.
//!
//! A setting that cannot be used gets one line on stderr and is then treated as absent. An empty one is absent too.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use crate::cpu_limit::{MAX_PROCS, QuotaPolicy};
use crate::sys::process;

#[derive(Debug, PartialEq)]
pub(crate) struct Config {
    /// `RUNTIME_MAX_PROCS`, else `GOMAXPROCS`: within `1..=MAX_PROCS`.
    pub(crate) max_procs: Option<usize>,
    /// Whether cgroup quotas bound the default P count.
    pub(crate) container_max_procs: bool,
    /// Whether a fractional quota is rounded up and paced, instead of rounded down.
    pub(crate) quota_pacing: bool,
    /// Whether the default P count is re-evaluated while the program runs.
    pub(crate) update_max_procs: bool,
    /// Whether Ps are disabled while fewer of them run contended tasks faster.
    pub(crate) contention_limit: bool,
    /// Whether a task that runs for long may be interrupted by a signal.
    pub(crate) async_preempt: bool,
    /// Whether that signal may come from a perf event, which does not wait for the kernel's tick.
    pub(crate) perf_timer: bool,
    /// Whether stacks may be guarded by the kernel's guard regions.
    pub(crate) guard_regions: bool,
    /// Whether they may otherwise be guarded through `userfaultfd`, if the user has said so.
    pub(crate) userfaultfd: Option<bool>,
    /// Whether fibers may have thread-local blocks of their own.
    pub(crate) own_tls: bool,
    /// Whether `park_blocking_calls!` has an effect.
    pub(crate) park_calls: bool,
    /// Whether a deadlock is reported, which ends the process.
    pub(crate) deadlock_check: bool,
    /// How often to print the scheduler's state; never zero.
    pub(crate) sched_trace: Option<Duration>,
    /// Where to write the timeline of the run.
    pub(crate) trace_file: Option<PathBuf>,
}

/// The settings, read from the environment on the first call.
pub(crate) fn get() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(|| {
        let (config, warnings) = Config::parse(|name| std::env::var_os(name));
        warnings.into_iter().for_each(process::warn);
        config
    })
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_procs: None,
            container_max_procs: true,
            quota_pacing: true,
            update_max_procs: true,
            contention_limit: true,
            async_preempt: true,
            perf_timer: true,
            guard_regions: true,
            userfaultfd: None,
            own_tls: true,
            park_calls: true,
            deadlock_check: true,
            sched_trace: None,
            trace_file: None,
        }
    }
}

impl Config {
    pub(crate) fn get_quota_policy(&self) -> QuotaPolicy {
        match (self.container_max_procs, self.quota_pacing) {
            (false, _) => QuotaPolicy::Ignore,
            (true, false) => QuotaPolicy::RoundDown,
            (true, true) => QuotaPolicy::Pace,
        }
    }

    /// Also returns a one-line warning for each setting that could not be used as given.
    fn parse(get_variable: impl Fn(&str) -> Option<OsString>) -> (Self, Vec<String>) {
        let get_text = |name: &str| get_variable(name).unwrap_or_default().to_string_lossy().trim().to_owned();
        let mut warnings = Vec::new();
        let mut config = Self {
            max_procs: ["RUNTIME_MAX_PROCS", "GOMAXPROCS"]
                .into_iter()
                .find_map(|name| parse_max_procs(name, &get_text(name), &mut warnings)),
            trace_file: get_variable("RUNTIME_TRACE").filter(|path| !path.is_empty()).map(PathBuf::from),
            ..Self::default()
        };
        for setting in get_text("RUNTIME_DEBUG").split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            if let Err(reason) = config.apply_debug_setting(setting) {
                warnings.push(format!("ignoring {setting:?} in RUNTIME_DEBUG: {reason}"));
            }
        }
        (config, warnings)
    }

    /// Applies one `key=value`, or returns the reason why it is invalid. As in `GODEBUG`, a later setting overrides an earlier one.
    fn apply_debug_setting(&mut self, setting: &str) -> Result<(), &'static str> {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let number = parse_whole_number(value.trim());
        let flag = number.filter(|&number| number <= 1).map(|number| number == 1).ok_or("the value must be 0 or 1");
        match key.trim().to_ascii_lowercase().as_str() {
            "containermaxprocs" => self.container_max_procs = flag?,
            "quotapacing" => self.quota_pacing = flag?,
            "updatemaxprocs" => self.update_max_procs = flag?,
            "cgroupgomaxprocs" => (self.container_max_procs, self.update_max_procs) = (flag?, flag?),
            "contentionlimit" => self.contention_limit = flag?,
            "asyncpreemptoff" => self.async_preempt = !flag?,
            "guardregions" => self.guard_regions = flag?,
            "userfaultfd" => self.userfaultfd = Some(flag?),
            "deadlockcheck" => self.deadlock_check = flag?,
            "perftimer" => self.perf_timer = flag?,
            "owntls" => self.own_tls = flag?,
            "parkcalls" => self.park_calls = flag?,
            "schedtrace" => {
                let millis = number.ok_or("the value must be a whole number of milliseconds")?;
                self.sched_trace = (millis > 0).then(|| Duration::from_millis(millis.into()));
            }
            _ => {
                return Err(
                    "unknown key (known: asyncpreemptoff, cgroupgomaxprocs, containermaxprocs, contentionlimit, \
                            deadlockcheck, guardregions, owntls, parkcalls, perftimer, quotapacing, schedtrace, \
                            updatemaxprocs, userfaultfd)",
                );
            }
        }
        Ok(())
    }
}

fn parse_max_procs(name: &str, value: &str, warnings: &mut Vec<String>) -> Option<usize> {
    match parse_whole_number(value).map(|count| count as usize) {
        Some(count @ 1..=MAX_PROCS) => Some(count),
        None if value.is_empty() => None,
        None | Some(0) => {
            warnings.push(format!("ignoring {name}={value:?}: the value must be a positive whole number"));
            None
        }
        Some(_) => {
            warnings.push(format!("{name}={value} is above the maximum; using {MAX_PROCS}"));
            Some(MAX_PROCS)
        }
    }
}

/// Decimal digits after an optional `+`. Too many of them give the largest number, not an error.
fn parse_whole_number(text: &str) -> Option<u32> {
    let digits = text.strip_prefix('+').unwrap_or(text);
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.parse().unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use proptest::prelude::*;

    use super::*;

    fn parse<V: AsRef<[u8]>>(environment: &[(&str, V)]) -> (Config, Vec<String>) {
        Config::parse(|name| {
            let (_, value) = environment.iter().find(|(key, _)| *key == name)?;
            Some(OsString::from_vec(value.as_ref().to_vec()))
        })
    }

    /// The count, and the number of warnings.
    fn parse_procs(runtime_value: &str, go_value: &str) -> (Option<usize>, usize) {
        let (config, warnings) = parse(&[("RUNTIME_MAX_PROCS", runtime_value), ("GOMAXPROCS", go_value)]);
        (config.max_procs, warnings.len())
    }

    fn parse_debug(settings: &str) -> Config {
        let (config, warnings) = parse(&[("RUNTIME_DEBUG", settings)]);
        assert_eq!(warnings, [""; 0]);
        config
    }

    #[test]
    fn empty_variables_are_absent() {
        let empty = [("RUNTIME_MAX_PROCS", ""), ("GOMAXPROCS", " "), ("RUNTIME_DEBUG", " ,,"), ("RUNTIME_TRACE", "")];
        assert_eq!(parse(&empty), (Config::default(), vec![]));
    }

    #[test]
    fn max_procs_uses_first_valid_variable() {
        assert_eq!(parse_procs("3", "5"), (Some(3), 0));
        assert_eq!(parse_procs("3", "abc"), (Some(3), 0));
        assert_eq!(parse_procs("", "5"), (Some(5), 0));
        assert_eq!(parse_procs("abc", "5"), (Some(5), 1));
        assert_eq!(parse_procs("abc", "0"), (None, 2));
    }

    #[test]
    fn invalid_max_procs_is_named_and_ignored() {
        for invalid in ["0", "-1", "abc", "2.5", "+", "++5", "1 2", "0x4", "500m", "99999999999999999999999x"] {
            let warning = format!("ignoring GOMAXPROCS=\"{invalid}\": the value must be a positive whole number");
            assert_eq!(parse(&[("GOMAXPROCS", invalid)]), (Config::default(), vec![warning]));
        }
    }

    #[test]
    fn excessive_max_procs_is_clamped() {
        assert_eq!(parse_procs("1024", ""), (Some(MAX_PROCS), 0));
        for excessive in ["1025", "4294967296", "99999999999999999999999999"] {
            assert_eq!(parse_procs(excessive, "2"), (Some(MAX_PROCS), 1));
        }
    }

    #[test]
    fn debug_key_sets_its_own_field() {
        let default = Config::default;
        assert_eq!(parse_debug("containermaxprocs=0"), Config { container_max_procs: false, ..default() });
        assert_eq!(parse_debug("contentionlimit=0"), Config { contention_limit: false, ..default() });
        assert_eq!(parse_debug("quotapacing=0"), Config { quota_pacing: false, ..default() });
        assert_eq!(parse_debug("updatemaxprocs=0"), Config { update_max_procs: false, ..default() });
        assert_eq!(parse_debug("cgroupgomaxprocs=0"), parse_debug("containermaxprocs=0,updatemaxprocs=0"));
        assert_eq!(parse_debug("asyncpreemptoff=1"), Config { async_preempt: false, ..default() });
        assert_eq!(parse_debug("guardregions=0"), Config { guard_regions: false, ..default() });
        assert_eq!(parse_debug("userfaultfd=1"), Config { userfaultfd: Some(true), ..default() });
        assert_eq!(parse_debug("deadlockcheck=0"), Config { deadlock_check: false, ..default() });
        assert_eq!(parse_debug(" OwnTLS = 0 ,"), Config { own_tls: false, ..default() });
        assert_eq!(
            parse_debug("schedtrace=250"),
            Config { sched_trace: Some(Duration::from_millis(250)), ..default() }
        );
        assert_eq!(parse_debug("schedtrace=5,owntls=0,schedtrace=0,owntls=1"), default());
    }

    #[test]
    fn invalid_debug_setting_leaves_others_in_effect() {
        for (invalid, reason) in [
            ("gctrace=1", "unknown key"),
            ("=1", "unknown key"),
            ("guardregions", "0 or 1"),
            ("cgroupgomaxprocs=2", "0 or 1"),
            ("schedtrace=1s", "milliseconds"),
        ] {
            let (config, warnings) = parse(&[("RUNTIME_DEBUG", format!("owntls=0,{invalid},asyncpreemptoff=1"))]);
            assert_eq!(config, parse_debug("owntls=0,asyncpreemptoff=1"));
            assert!(matches!(&warnings[..], [line] if line.contains(invalid) && line.contains(reason)), "{warnings:?}");
        }
    }

    #[test]
    fn trace_path_keeps_its_bytes() {
        let path = b" caf\xe9.json";
        assert_eq!(parse(&[("RUNTIME_TRACE", path)]).0.trace_file, Some(OsString::from_vec(path.into()).into()));
    }

    proptest! {
        #![proptest_config(crate::property::seeded())]

        #[test]
        fn max_procs_accepts_padding(count in 1..=MAX_PROCS, before in "[ \t]{0,2}\\+?0{0,30}", after in "[ \r\n]{0,2}") {
            prop_assert_eq!(parse_procs(&format!("{before}{count}{after}"), ""), (Some(count), 0));
        }

        #[test]
        fn invalid_value_produces_one_warning(
            name in proptest::sample::select(&["RUNTIME_MAX_PROCS", "GOMAXPROCS", "RUNTIME_DEBUG"][..]),
            invalid_value in proptest::string::bytes_regex("(?s-u)[^,]{0,9}[x\\xff][^,]{0,9}").unwrap(),
        ) {
            let (config, warnings) = parse(&[(name, invalid_value)]);
            prop_assert_eq!(config, Config::default());
            prop_assert!(matches!(&warnings[..], [line] if line.contains(name) && !line.contains(char::is_control)));
        }
    }
}
