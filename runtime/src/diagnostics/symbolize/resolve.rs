//! From addresses to functions and source locations.
//!
//! The `backtrace` crate is compiled with the program's profile, and knows only the libraries that were loaded at its first
//! use. So the symbol tables, which are quick to search even without optimization, are read here.

use crate::sys::loader;
use backtrace::SymbolName;
use object::read::elf::ElfFile64;
use object::{NativeEndian, ReadCache};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{env, ptr};

/// The starts of the file names of the C library and its loader, the vDSO, and the unwinder.
const SYSTEM_LIBRARIES: [&str; 5] = ["libc.so", "ld-linux", "ld-musl", "linux-vdso", "libgcc_s"];

/// A call, which may be inlined.
pub(super) struct Frame {
    pub(super) function: String,
    /// The file, the line and the column.
    pub(super) location: Option<String>,
    /// The file name of the shared library that contains it.
    pub(super) library: Option<String>,
}

impl Frame {
    pub(super) fn is_in_system_library(&self) -> bool {
        self.library.as_deref().is_some_and(is_system_library)
    }
}

fn is_system_library(name: &str) -> bool {
    SYSTEM_LIBRARIES.iter().any(|start| name.starts_with(start))
}

#[derive(Clone, PartialEq)]
struct Module {
    range: Range<usize>,
    bias: usize,
    path: PathBuf,
    /// The file name, or `None` for the program.
    library: Option<String>,
}

#[derive(Clone)]
struct Symbol {
    range: Range<usize>,
    name: String,
}

pub(super) struct Resolver(Vec<Module>);

impl Resolver {
    pub(super) fn new() -> Resolver {
        let mut modules = loader::map_objects(|object| {
            let path = PathBuf::from(OsStr::from_bytes(object.path().to_bytes()));
            let library = path.file_name().map(|name| name.display().to_string());
            Module { range: object.range(), bias: object.bias(), path, library }
        });
        // This link is valid even if the file has been replaced.
        (modules[0].path, modules[0].library) = ("/proc/self/exe".into(), None);
        Resolver(modules)
    }

    /// Names those of the sorted `addresses` that are in a loaded file. One without a symbol is named by its offset.
    pub(super) fn read_symbol_tables(&self, addresses: &[usize]) -> HashMap<usize, Vec<Frame>> {
        let mut frames = HashMap::new();
        for module in &self.0 {
            let addresses = &addresses[find_indices(addresses, module.range.clone())];
            for (&address, function) in addresses.iter().zip(module.get_names(addresses)) {
                frames.insert(address, vec![Frame { function, location: None, library: module.library.clone() }]);
            }
        }
        frames
    }

    /// The calls at `address`, innermost first. The system's libraries are skipped: their debug files are compressed.
    pub(super) fn read_debug_information(&self, address: usize) -> Option<Vec<Frame>> {
        static FIRST_MODULES: OnceLock<Vec<Module>> = OnceLock::new();

        let module = self.0.iter().find(|module| module.range.contains(&address))?;
        // The crate would take a later library for an unloaded one that had its addresses.
        let is_known = FIRST_MODULES.get_or_init(|| self.0.clone()).contains(module);
        let library = &module.library;
        if !is_known || library.as_deref().is_some_and(is_system_library) {
            return None;
        }
        let mut frames = Vec::new();
        // It takes a return address.
        backtrace::resolve(ptr::without_provenance_mut(address + 1), |symbol| {
            let location = symbol.filename().zip(symbol.lineno()).map(|(file, line)| {
                let column = symbol.colno().map_or_default(|column| format!(":{column}"));
                format!("{}:{line}{column}", make_relative(file).display())
            });
            if let Some(name) = symbol.name() {
                frames.push(Frame { function: format!("{name:#}"), location, library: library.clone() });
            }
        });
        Some(frames).filter(|frames| !frames.is_empty())
    }
}

impl Module {
    /// Searches the symbol tables only if one of the sorted `addresses` is in a function that no dump has named yet.
    fn get_names(&self, addresses: &[usize]) -> Vec<String> {
        /// By their starts.
        type Symbols = BTreeMap<usize, Symbol>;
        static KNOWN_SYMBOLS: Mutex<BTreeMap<(usize, PathBuf), Symbols>> = Mutex::new(BTreeMap::new());

        let update_and_look_up = |new_symbols: Vec<Symbol>| -> Option<Vec<String>> {
            let mut modules = KNOWN_SYMBOLS.lock().unwrap_or_else(PoisonError::into_inner);
            let symbols = modules.entry((self.bias, self.path.clone())).or_default();
            symbols.extend(new_symbols.into_iter().map(|symbol| (symbol.range.start, symbol)));
            let look_up = |address: &usize| {
                let (_, symbol) = symbols.range(..=address).next_back()?;
                symbol.range.contains(address).then(|| symbol.name.clone())
            };
            addresses.iter().map(look_up).collect()
        };
        if let Some(names) = update_and_look_up(Vec::new()) {
            return names;
        }
        let mut symbols = vec![None; addresses.len()];
        self.find_symbols(addresses, &mut symbols);
        let name_by_offset =
            |address: usize| Symbol { range: address..address + 1, name: format!("{:#x}", address - self.bias) };
        let symbols = Vec::from_iter(
            symbols
                .into_iter()
                .zip(addresses)
                .map(|(symbol, &address)| symbol.unwrap_or_else(|| name_by_offset(address))),
        );
        let names = symbols.iter().map(|symbol| symbol.name.clone()).collect();
        update_and_look_up(symbols);
        names
    }

    /// Sets the entry of `found` for each of the sorted `addresses` that is within a symbol. Of aliases, the shortest is used.
    fn find_symbols(&self, addresses: &[usize], found: &mut [Option<Symbol>]) -> Option<()> {
        let cache = ReadCache::new(File::open(&self.path).ok()?);
        let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
        for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
            for symbol in table.symbols() {
                let start = self.bias.wrapping_add(symbol.st_value.get(NativeEndian) as usize);
                let end = start.saturating_add(symbol.st_size.get(NativeEndian) as usize);
                for entry in &mut found[find_indices(addresses, start..end)] {
                    let name = format!("{:#}", SymbolName::new(table.symbol_name(NativeEndian, symbol).ok()?));
                    if entry.as_ref().is_none_or(|alias| name.len() < alias.name.len()) {
                        *entry = Some(Symbol { range: start..end, name });
                    }
                }
            }
        }
        Some(())
    }
}

/// The indices of those of the sorted `addresses` that are in `range`.
fn find_indices(addresses: &[usize], range: Range<usize>) -> Range<usize> {
    let first = addresses.partition_point(|&address| address < range.start);
    first..first + addresses[first..].iter().take_while(|&&address| address < range.end).count()
}

/// As in std's backtraces, a file below the working directory starts with `./`.
fn make_relative(file: &Path) -> PathBuf {
    let directory = env::current_dir().ok().filter(|directory| directory.parent().is_some());
    directory.and_then(|directory| Some(Path::new(".").join(file.strip_prefix(directory).ok()?))).unwrap_or(file.into())
}
