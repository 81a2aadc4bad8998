//! The macros of `gmp-runtime`. Depend on that crate, which re-exports them.
//!
//! They parse only the structure of their input and leave expressions, patterns and types to the compiler. That keeps its
//! error messages, and users do not have to build a Rust parser.

mod duration;
mod entry;
mod options;
mod select;
mod tokens;

use proc_macro::{Span, TokenStream};

use crate::entry::Entry;

// `gmp-runtime` documents both attributes, since their examples need it.
/// It is defined in `gmp-runtime-macros`.
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_entry(Entry::Main, options, item)
}

/// It is defined in `gmp-runtime-macros`.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    expand_entry(Entry::Test, options, item)
}

/// Expands `select!`. The input is the runtime's `$crate`, whether the choice is biased, and the cases.
#[doc(hidden)]
#[proc_macro]
pub fn select(input: TokenStream) -> TokenStream {
    select::expand(input.into()).unwrap_or_else(tokens::Error::into_compile_error).into()
}

fn expand_entry(entry: Entry, options: TokenStream, item: TokenStream) -> TokenStream {
    let attribute = Span::call_site().source_text().unwrap_or_default();
    match entry.expand(&attribute, options.into(), item.clone().into()) {
        Ok(expansion) => expansion.into(),
        // Keeping the item avoids a second error about its absence.
        Err(error) => [error.into_compile_error().into(), item].into_iter().collect(),
    }
}
