//! Splits the input of `select!` into cases.
//!
//! No expression or pattern has a `=>` or a `;` outside brackets, so cases can be told apart without parsing either. A
//! comma alone ends nothing: it may belong to generic arguments or to a closure's parameters.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::tokens::{Error, Result, get_group_contents, is_punct, is_word, strip_arrow};

/// `keyword(arguments) -> pattern => body`
pub(super) struct Case<'a> {
    pub(super) keyword: &'a TokenTree,
    pub(super) arguments: TokenStream,
    /// `None` for `default`, and only for it.
    pub(super) pattern: Option<&'a [TokenTree]>,
    pub(super) body: &'a [TokenTree],
}

pub(super) fn parse_cases(mut tokens: &[TokenTree]) -> Result<Vec<Case<'_>>> {
    let mut cases: Vec<Case<'_>> = Vec::new();
    while let [keyword, rest @ ..] = tokens {
        if !is_keyword(keyword) {
            return Err(Error::at(keyword, format!("expected `recv`, `send` or `default`, found `{keyword}`")));
        }
        let is_default = is_word(keyword, "default");
        if is_default && cases.iter().any(|case| case.pattern.is_none()) {
            return Err(Error::at(keyword, "a `select!` can have only one `default` case"));
        }
        let (arguments, rest) = match rest.first().and_then(|token| get_group_contents(token, Delimiter::Parenthesis)) {
            Some(arguments) => (arguments, &rest[1..]),
            None if is_default => (TokenStream::new(), rest),
            None => return Err(Error::at(keyword, format!("expected an argument list after `{keyword}`"))),
        };
        let (pattern, rest) = if is_default {
            let missing = || Error::at(rest.first().unwrap_or(keyword), "expected `=>` after `default`");
            (None, strip_arrow(rest, '=').ok_or_else(missing)?)
        } else {
            split_pattern(keyword, rest).map(|(pattern, rest)| (Some(pattern), rest))?
        };
        let (body, rest) = split_body(rest)?;
        if body.is_empty() {
            return Err(Error::at(keyword, "expected an expression after this case's `=>`"));
        }
        cases.push(Case { keyword, arguments, pattern, body });
        tokens = rest;
    }
    Ok(cases)
}

/// Splits `-> pattern => rest`.
fn split_pattern<'a>(keyword: &TokenTree, tokens: &'a [TokenTree]) -> Result<(&'a [TokenTree], &'a [TokenTree])> {
    let error = |message: &str| Error::at(keyword, format!("{message}, as in `{keyword}(…) -> result => …`"));
    let tokens = strip_arrow(tokens, '-').ok_or_else(|| error("expected `->` and a pattern for the result"))?;
    for (index, token) in tokens.iter().enumerate() {
        if let Some(rest) = strip_arrow(&tokens[index..], '=') {
            return if index == 0 { Err(error("expected a pattern after `->`")) } else { Ok((&tokens[..index], rest)) };
        }
        if is_word(token, "if") {
            return Err(Error::at(token, "a case cannot have an `if` guard; to disable it, give it `never()`"));
        }
        if strip_arrow(&tokens[index..], '-').is_some() {
            break;
        }
    }
    Err(error("expected `=>` after the pattern"))
}

/// Splits off a body, which ends at a comma or with a block if nothing or another case follows.
fn split_body(tokens: &[TokenTree]) -> Result<(&[TokenTree], &[TokenTree])> {
    for (index, token) in tokens.iter().enumerate() {
        let rest = &tokens[index + 1..];
        if is_punct(token, ',') && (rest.is_empty() || starts_case(rest)) {
            return Ok((&tokens[..index], rest));
        }
        if starts_case(rest) && get_group_contents(token, Delimiter::Brace).is_some() {
            return Ok((&tokens[..=index], rest));
        }
        if is_punct(token, ';') {
            return Err(Error::at(token, "cases are separated by `,`, not `;`"));
        }
        if strip_arrow(&tokens[index..], '=').is_some() {
            return Err(Error::at(token, "expected a `,` and then `recv`, `send` or `default` to start this case"));
        }
    }
    Ok((tokens, &[]))
}

/// Tells a case, even a malformed one, from a closure's parameter that is called `send`.
fn starts_case(tokens: &[TokenTree]) -> bool {
    let [keyword, rest @ ..] = tokens else { return false };
    is_keyword(keyword) && !rest.first().is_some_and(|next| "|,:".chars().any(|character| is_punct(next, character)))
}

fn is_keyword(token: &TokenTree) -> bool {
    ["recv", "send", "default"].iter().any(|word| is_word(token, word))
}

#[cfg(test)]
mod tests {
    use proc_macro2::{TokenStream, TokenTree};

    /// Each case as `keyword#arguments#pattern#body`, without spaces.
    fn parse(input: &str) -> Result<Vec<String>, String> {
        let tokens: Vec<TokenTree> = input.parse::<TokenStream>().unwrap().into_iter().collect();
        let text = |tokens: &[TokenTree]| tokens.iter().map(TokenTree::to_string).collect::<String>();
        let cases = super::parse_cases(&tokens).map_err(|error| error.message)?;
        let show = |case: &super::Case<'_>| {
            let (pattern, body) = (text(case.pattern.unwrap_or_default()), text(case.body));
            format!("{}#{}#{pattern}#{body}", case.keyword, case.arguments).replace(' ', "")
        };
        Ok(cases.iter().map(show).collect())
    }

    #[test]
    fn commas_are_optional_after_blocks_and_at_the_end() {
        for input in [
            "recv(r) -> m => { a } default(t) => { b } send(s, v) -> _ => c",
            "recv(r) -> m => { a }, default(t) => { b }, send(s, v) -> _ => c,",
        ] {
            assert_eq!(parse(input).unwrap(), ["recv#r#m#{a}", "default#t##{b}", "send#s,v#_#c"]);
        }
        assert_eq!(parse("default => 1"), parse("default() => 1"));
        assert_eq!(parse(""), Ok(vec![]));
    }

    #[test]
    fn body_is_any_expression() {
        for body in ["f::<A,B>()", "|a,send|a", "{a}.len()", "a<b", "||->u8{1}", "send(x)", "S{a}", "x.recv()?"] {
            let cases = parse(&format!("recv(r) -> Ok(_) | Err(_) => {body}, default => {body}")).unwrap();
            assert_eq!(cases, [format!("recv#r#Ok(_)|Err(_)#{body}"), format!("default###{body}")]);
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (input, cause) in [
            ("receive(r) -> m => 1", "found `receive`"),
            ("default => 1, receive(r) -> m => 1", "then `recv`, `send` or `default`"),
            ("recv(r) -> m => f() default => 2", "expected a `,`"),
            ("recv -> m => 1", "argument list after `recv`"),
            ("send(s, v) => 1", "expected `->`"),
            ("recv(r) -> => 1", "expected a pattern"),
            ("recv(r) -> m", "expected `=>` after the pattern"),
            ("recv(r) -> m -> n => 1", "expected `=>` after the pattern"),
            ("recv(r) -> m if ready => 1", "`if` guard"),
            ("recv(r) -> m =>", "expected an expression"),
            ("recv(r) -> m => , default => 1", "expected an expression"),
            ("recv(r) -> m => {}; default => 1", "not `;`"),
            ("default -> m => 1", "expected `=>` after `default`"),
            ("default => 1, default(t) => 2", "only one `default`"),
        ] {
            let message = parse(input).unwrap_err();
            assert!(message.contains(cause), "{input}: {message}");
        }
    }
}
