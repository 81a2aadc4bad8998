//! Predicates on tokens, and errors that point at one.

use proc_macro2::{Delimiter, Spacing, Span, TokenStream, TokenTree};
use quote::quote_spanned;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub(crate) struct Error {
    span: Span,
    pub(crate) message: String,
}

impl Error {
    /// Points at `token`, or at the whole macro call if there is none.
    pub(crate) fn at<'a>(token: impl Into<Option<&'a TokenTree>>, message: impl Into<String>) -> Self {
        Self { span: token.into().map_or_else(Span::call_site, TokenTree::span), message: message.into() }
    }

    pub(crate) fn into_compile_error(self) -> TokenStream {
        let Self { span, message } = self;
        quote_spanned!(span=> ::core::compile_error! { #message })
    }
}

/// The top-level tokens, without the invisible groups in which `macro_rules!` wraps its fragments.
pub(crate) fn flatten(stream: TokenStream) -> Vec<TokenTree> {
    let unwrap = |token: TokenTree| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => flatten(group.stream()),
        token => vec![token],
    };
    stream.into_iter().flat_map(unwrap).collect()
}

/// What is inside `token`, if it is a group with that delimiter.
pub(crate) fn get_group_contents(token: &TokenTree, delimiter: Delimiter) -> Option<TokenStream> {
    match &flatten(token.clone().into())[..] {
        [TokenTree::Group(group)] if group.delimiter() == delimiter => Some(group.stream()),
        _ => None,
    }
}

pub(crate) fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

pub(crate) fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

/// What follows a leading `->` (if `first_character` is `-`) or `=>` (if it is `=`).
pub(crate) fn strip_arrow(tokens: &[TokenTree], first_character: char) -> Option<&[TokenTree]> {
    let [TokenTree::Punct(first), head, rest @ ..] = tokens else { return None };
    (first.as_char() == first_character && first.spacing() == Spacing::Joint && is_punct(head, '>')).then_some(rest)
}
