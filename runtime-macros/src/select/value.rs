//! Recognizes the `send` values that can be passed to the channel before the wait, because evaluating them has no effect.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::tokens::{flatten, is_punct, is_word};

pub(super) enum EagerValue {
    /// Can be evaluated twice.
    Literal(TokenStream),
    /// Must be borrowed, because only the chosen branch may move it.
    Variable(TokenStream),
}

/// `arguments` are those of the case that starts with `keyword`.
pub(super) fn find_eager_value(keyword: &TokenTree, arguments: &TokenStream) -> Option<EagerValue> {
    if !is_word(keyword, "send") {
        return None;
    }
    // A comma in generic arguments or closure parameters is never followed by just one of the forms below.
    let tokens: Vec<TokenTree> = arguments.clone().into_iter().collect();
    let last_argument = tokens.split(|token| is_punct(token, ',')).skip(1).filter(|part| !part.is_empty()).last()?;
    let value: TokenStream = last_argument.iter().cloned().collect();
    match &flatten(value.clone())[..] {
        [TokenTree::Literal(_)] => Some(EagerValue::Literal(value)),
        [sign, TokenTree::Literal(_)] if is_punct(sign, '-') => Some(EagerValue::Literal(value)),
        [TokenTree::Group(unit)] if unit.delimiter() == Delimiter::Parenthesis && unit.stream().is_empty() => {
            Some(EagerValue::Literal(value))
        }
        [TokenTree::Ident(name)] => match name.to_string().as_str() {
            "true" | "false" | "None" => Some(EagerValue::Literal(value)),
            "break" | "continue" | "return" => None,
            // Borrowing a constant or a unit struct would create a temporary, and run its destructor.
            name if name.starts_with(char::is_uppercase) => None,
            _ => Some(EagerValue::Variable(value)),
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(case: &str) -> &'static str {
        let tokens: Vec<TokenTree> = case.parse::<TokenStream>().unwrap().into_iter().collect();
        let arguments = crate::tokens::get_group_contents(&tokens[1], Delimiter::Parenthesis).unwrap();
        match find_eager_value(&tokens[0], &arguments) {
            Some(EagerValue::Literal(_)) => "literal",
            Some(EagerValue::Variable(_)) => "variable",
            None => "deferred",
        }
    }

    #[test]
    fn only_literals_and_variables_are_eager() {
        for (values, expected) in [
            (&["1", "-1.5", "\"text\"", "b'a'", "true", "()", "None", "1,"][..], "literal"),
            (&["job", "_job", "self", "r#type", "job,"], "variable"),
            (&["f()", "a.b", "-a", "{ job }", "(a, b)", "|a, b| b", "f::<A, b>", "return", "LIMIT", ""], "deferred"),
        ] {
            for value in values {
                assert_eq!(classify(&format!("send(get::<A, B>(), {value})")), expected, "{value}");
            }
        }
        assert_eq!(["send(tx)", "recv(rx, job)"].map(classify), ["deferred"; 2]);
    }
}
