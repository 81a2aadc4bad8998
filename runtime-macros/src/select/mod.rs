//! `select!`: a `match` on the index of the chosen case.
//!
//! Each branch drops every arm before its body runs, which ends the borrows of the channels. A sent value is moved in
//! the same branch as its body, so the borrow checker sees that `send(tx, value) -> _ => break` moves it only once.
//! `break`, `continue`, `return` and `?` mean what they do around the `select!`.

mod parse;
mod value;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote_spanned};

use self::parse::Case;
use self::value::EagerValue;
use crate::tokens::{Error, Result};

pub(crate) fn expand(input: TokenStream) -> Result<TokenStream> {
    let input: Vec<TokenTree> = input.into_iter().collect();
    let [runtime, biased, cases @ ..] = &input[..] else { return Err(Error::at(None, "use `runtime::select!`")) };
    let cases = parse::parse_cases(cases)?;

    // At this span, the user's code cannot see our variables.
    let span = Span::mixed_site();
    let api = quote_spanned!(span=> #runtime::chan::__select);
    let mut wait = quote_spanned!(span=> #api::Wait::Forever);
    let arm = |index: usize| format_ident!("arm{index}", span = span);
    let arms: Vec<Ident> = (0..cases.iter().filter(|case| case.pattern.is_some()).count()).map(arm).collect();
    let mut default_branch = quote_spanned!(span=> ::core::unreachable!("a select without `default` chose no case"));

    let (mut operands, mut bindings, mut branches) = (Vec::new(), Vec::new(), Vec::new());
    let mut offers = Vec::new();
    for Case { keyword, arguments, pattern, body } in cases {
        // Errors in the arguments point at the case's keyword.
        operands.push(quote_spanned!(keyword.span()=> #runtime::__select_operand!(#keyword #arguments)));
        if let Some(pattern) = pattern {
            let index = branches.len();
            let (own, others) = (&arms[index], arms.iter().filter(|&other| *other != arms[index]));
            bindings.push(quote_spanned!(span=> mut #own));
            match value::find_eager_value(keyword, &arguments) {
                Some(EagerValue::Literal(value)) => {
                    offers.push(quote_spanned!(span=> #runtime::__select_offer!(#own literal #value)));
                }
                Some(EagerValue::Variable(value)) => {
                    offers.push(quote_spanned!(span=> #runtime::__select_offer!(#own variable #value)));
                }
                None => {}
            }
            branches.push(quote_spanned! {span=> ::core::option::Option::Some(#index) => {
                #(#api::discard(#others);)*
                let result = #runtime::__select_result!(#own #keyword #arguments);
                match result { #(#pattern)* => #(#body)* }
            }});
        } else {
            wait = quote_spanned!(span=> wait);
            bindings.push(wait.clone());
            default_branch = quote_spanned!(span=> { #(#api::discard(#arms);)* match () { () => #(#body)* } });
        }
    }
    Ok(quote_spanned! {span=> {
        match (#(#operands,)*) {
            (#(#bindings,)*) => {
                #({ #offers; })*
                let chosen = #api::run(&mut [#(#arms.case()),*], #wait, #biased);
                match chosen { #(#branches)* _ => #default_branch }
            }
        }
    }})
}
