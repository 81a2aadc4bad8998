//! The options of `#[runtime::main(…)]` and `#[runtime::test(…)]`.

use std::time::Duration;

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;

use crate::duration::parse_duration;
use crate::tokens::{Error, Result, flatten, is_punct, is_word};

pub(crate) const MAIN_OPTIONS: &[&str] = &["max_procs", "crate"];
pub(crate) const TEST_OPTIONS: &[&str] = &["timeout", "leak_check", "virtual_time", "max_procs", "crate"];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) max_procs: Option<usize>,
    /// The path of the runtime crate.
    pub(crate) runtime: TokenStream,
    pub(crate) timeout: Option<Duration>,
    pub(crate) leak_check: bool,
    pub(crate) virtual_time: bool,
}

impl Options {
    /// `attribute` is the attribute's source text, if the compiler has it. `allowed_names` are its options.
    pub(crate) fn parse(attribute: &str, allowed_names: &[&str], tokens: TokenStream) -> Result<Self> {
        let runtime = parse_qualifier(attribute).unwrap_or_else(|| quote!(::runtime));
        let (mut options, mut names) = (Self { runtime, ..Self::default() }, Vec::new());
        for option in flatten(tokens).split(|token| is_punct(token, ',')) {
            let [key, rest @ ..] = option else { continue };
            let name = key.to_string();
            if !allowed_names.contains(&name.as_str()) {
                return Err(Error::at(key, describe_unknown_option(&name, allowed_names)));
            }
            if names.contains(&name) {
                return Err(Error::at(key, format!("`{key}` is given twice")));
            }
            let value = match rest {
                [equals, value @ ..] if is_punct(equals, '=') => value,
                _ => &[],
            };
            match name.as_str() {
                "max_procs" => options.max_procs = Some(parse_count(key, value)?),
                "crate" => options.runtime = parse_path(key, value)?,
                "timeout" => options.timeout = Some(parse_timeout(key, value)?),
                "leak_check" => options.leak_check = parse_flag(key, rest)?,
                _ => options.virtual_time = parse_flag(key, rest)?,
            }
            names.push(name);
        }
        Ok(options)
    }
}

fn describe_unknown_option(name: &str, allowed_names: &[&str]) -> String {
    if TEST_OPTIONS.contains(&name) {
        return format!("`{name}` is an option of `#[runtime::test]` only");
    }
    format!("unknown option `{name}`; expected one of `{}`", allowed_names.join("`, `"))
}

/// `rest` is what follows `key`.
fn parse_flag(key: &TokenTree, rest: &[TokenTree]) -> Result<bool> {
    match rest {
        [] => Ok(true),
        [equals, value] if is_punct(equals, '=') && is_word(value, "true") => Ok(true),
        [equals, value] if is_punct(equals, '=') && is_word(value, "false") => Ok(false),
        [next @ TokenTree::Ident(_), ..] => Err(Error::at(next, format!("expected `,` between `{key}` and `{next}`"))),
        [next, ..] => Err(Error::at(next, format!("`{key}` takes no value, or `true` or `false`"))),
    }
}

fn parse_timeout(key: &TokenTree, value: &[TokenTree]) -> Result<Duration> {
    const EXAMPLE: &str = r#"as in `timeout = "300ms"`, `"1.5s"` or `"2 min"`"#;
    let literal = value.first().map(TokenTree::to_string).unwrap_or_default();
    let text =
        literal.trim_start_matches('r').trim_matches('#').strip_prefix('"').and_then(|text| text.strip_suffix('"'));
    match (text, value) {
        (Some(text), [token]) => parse_duration(text)
            .map_err(|cause| Error::at(token, format!("invalid `timeout` {literal}: {cause}; write it {EXAMPLE}"))),
        (Some(_), [_, next, ..]) => {
            Err(Error::at(next, format!("expected `,` between `{key} = {literal}` and `{next}`")))
        }
        _ => Err(Error::at(value.first().unwrap_or(key), format!("`timeout` takes a duration in quotes, {EXAMPLE}"))),
    }
}

fn parse_count(key: &TokenTree, value: &[TokenTree]) -> Result<usize> {
    let count = match value {
        [TokenTree::Literal(literal)] => literal.to_string().trim_end_matches("usize").replace('_', "").parse().ok(),
        _ => None,
    };
    let message = match count {
        Some(0) => "`max_procs` must be at least 1; leave it out for the default",
        Some(count) => return Ok(count),
        None => "`max_procs` takes a positive whole number, as in `max_procs = 2`",
    };
    Err(Error::at(value.first().unwrap_or(key), message))
}

fn parse_path(key: &TokenTree, value: &[TokenTree]) -> Result<TokenStream> {
    as_path(value).ok_or_else(|| Error::at(key, "`crate` takes a path without quotes, as in `crate = my_runtime`"))
}

fn as_path(tokens: &[TokenTree]) -> Option<TokenStream> {
    let is_name = |token: &TokenTree| matches!(token, TokenTree::Ident(_));
    let is_path = is_name(tokens.last()?) && tokens.iter().all(|token| is_name(token) || is_punct(token, ':'));
    is_path.then(|| quote!(#(#tokens)*))
}

/// The `rt` of `#[rt::main(…)]`.
///
/// An attribute has no `$crate`, but the path that led to the attribute leads to the runtime, whatever the manifest or a
/// `use` calls it. Inside `cfg_attr` the text comes without its brackets.
fn parse_qualifier(attribute: &str) -> Option<TokenStream> {
    let path = attribute.trim_start_matches(['#', '[', ' ']).split(['(', ']']).next()?;
    as_path(&flatten(path.rsplit_once("::")?.0.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::{MAIN_OPTIONS, Options, TEST_OPTIONS};
    use std::time::Duration;

    fn parse(attribute: &str, options: &str) -> Result<(Option<usize>, String), String> {
        let options =
            Options::parse(attribute, TEST_OPTIONS, options.parse().unwrap()).map_err(|error| error.message)?;
        Ok((options.max_procs, options.runtime.to_string().replace(' ', "")))
    }

    #[test]
    fn options_come_in_any_order() {
        assert_eq!(parse("", "max_procs = 2"), Ok((Some(2), "::runtime".into())));
        assert_eq!(parse("#[rt::main]", "crate = ::a::b, max_procs = 1_0usize,"), Ok((Some(10), "::a::b".into())));
    }

    #[test]
    fn test_options_combine_and_are_refused_on_main() {
        let tokens = || "virtual_time, timeout = \"1.5s\", leak_check = false".parse().unwrap();
        let Options { timeout, leak_check, virtual_time, .. } = Options::parse("", TEST_OPTIONS, tokens()).unwrap();
        assert_eq!((timeout, leak_check, virtual_time), (Some(Duration::from_millis(1500)), false, true));
        let message = Options::parse("", MAIN_OPTIONS, tokens()).err().unwrap().message;
        assert_eq!(message, "`virtual_time` is an option of `#[runtime::test]` only");
    }

    #[test]
    fn runtime_path_defaults_to_the_attribute_qualifier() {
        for (attribute, runtime) in [
            ("#[rt::main]", "rt"),
            ("# [ ::deps :: rt :: test(max_procs = 2) ]", "::deps::rt"),
            ("rt::test", "rt"),
            ("#[main]", "::runtime"),
            ("#[$name::test]", "::runtime"),
        ] {
            assert_eq!(parse(attribute, ""), Ok((None, runtime.into())));
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (options, cause) in [
            ("workers = 2", "unknown option `workers`"),
            ("max_procs = 1, max_procs = 1", "`max_procs` is given twice"),
            ("crate = a, crate = b", "`crate` is given twice"),
            ("max_procs = 0", "at least 1"),
            ("max_procs", "positive whole number"),
            ("max_procs = -1", "positive whole number"),
            ("max_procs = 2.5", "positive whole number"),
            ("max_procs = \"2\"", "positive whole number"),
            ("crate = \"rt\"", "without quotes"),
            ("leakcheck", "expected one of `timeout`, `leak_check`, `virtual_time`"),
            ("leak_check, leak_check", "`leak_check` is given twice"),
            ("leak_check = 1", "`leak_check` takes no value"),
            ("leak_check virtual_time", "expected `,`"),
            ("timeout = \"1s\" leak_check", "expected `,`"),
            ("timeout", "duration in quotes"),
            ("timeout = 300", "duration in quotes"),
            ("timeout = \"300\"", "invalid `timeout` \"300\": 300 has no unit"),
        ] {
            let message = parse("", options).unwrap_err();
            assert!(message.contains(cause), "{options}: {message}");
        }
    }
}
