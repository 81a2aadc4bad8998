//! `#[runtime::main]` and `#[runtime::test]`: the function moves inside one that runs it as a task.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};

use crate::options::{MAIN_OPTIONS, Options, TEST_OPTIONS};
use crate::tokens::{Error, Result, flatten, get_group_contents, is_punct, is_word, strip_arrow};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Entry {
    Main,
    Test,
}

/// `attributes visibility fn name() output body`
struct Function<'a> {
    attributes: &'a [TokenTree],
    visibility: &'a [TokenTree],
    name: &'a TokenTree,
    /// Empty, or the return type with its arrow.
    output: &'a [TokenTree],
    body: &'a TokenTree,
}

impl Entry {
    /// `attribute` is the attribute's source text, if the compiler has it.
    pub(crate) fn expand(self, attribute: &str, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
        let allowed_names = if self == Self::Test { TEST_OPTIONS } else { MAIN_OPTIONS };
        let Options { max_procs, runtime, timeout, leak_check, virtual_time } =
            Options::parse(attribute, allowed_names, options)?;
        let item = flatten(item);
        let Function { attributes, visibility, name, output, body } = self.parse(&item)?;

        let test_attribute = (self == Self::Test).then(|| quote!(#[::core::prelude::v1::test]));
        let platform_attribute =
            virtual_time.then(|| quote!(#[cfg_attr(not(target_env = "gnu"), ignore = "`virtual_time` needs glibc")]));
        let max_procs = quote_option(max_procs);
        let (symbols, call) = match self {
            Self::Main => (None, quote!(#runtime::__private::main(#max_procs, #name))),
            Self::Test => {
                let nanoseconds = timeout.map(|timeout| timeout.as_nanos() as u64);
                let timeout = quote_option(nanoseconds.map(|count| quote!(::core::time::Duration::from_nanos(#count))));
                let options = quote!(#runtime::__private::TestOptions {
                    path: ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name)),
                    max_procs: #max_procs,
                    timeout: #timeout,
                    leak_check: #leak_check,
                    virtual_time: #virtual_time,
                });
                let virtual_time_symbols = virtual_time.then(|| quote!(#runtime::__define_virtual_time_symbols!();));
                let symbols = quote!(#runtime::__define_test_symbols!(); #virtual_time_symbols);
                (Some(symbols), quote!(#runtime::__private::run_test(#options, #name)))
            }
        };
        // The test harness insists that a `#[should_panic]` test returns `()`.
        let (exit_code, call) = match find_attribute(attributes, |path| path == "should_panic") {
            Some(_) => (None, quote!(let _ = #call;)),
            None => (Some(quote!(-> ::std::process::ExitCode)), call),
        };
        Ok(quote! {
            #(#attributes)*
            #test_attribute
            #platform_attribute
            #(#visibility)* fn #name() #exit_code {
                fn #name() #(#output)* #body
                #symbols
                #call
            }
        })
    }

    fn parse(self, item: &[TokenTree]) -> Result<Function<'_>> {
        let attribute_count = item.chunks(2).take_while(|pair| is_punct(&pair[0], '#')).count();
        let (attributes, item) = item.split_at(2 * attribute_count);
        let (visibility, rest) = item.split_at(item.iter().take_while(|token| !is_word(token, "fn")).count());
        let [_, name @ TokenTree::Ident(_), parameters, output @ .., body] = rest else {
            return Err(self.create_error(item.first(), "can only be put on a function"));
        };
        if let Some(token) = visibility.iter().find(|token| is_word(token, "async")) {
            return Err(
                self.create_error(token, "cannot run an `async fn`: remove `async`, since a task may simply block")
            );
        }
        let is_qualifier = |token: &&TokenTree| ["const", "unsafe", "extern"].iter().any(|word| is_word(token, word));
        if let Some(token) = visibility.iter().find(is_qualifier) {
            return Err(self.create_error(token, &format!("needs a plain function: remove `{token}`")));
        }
        match get_group_contents(parameters, Delimiter::Parenthesis) {
            None => return Err(self.create_error(parameters, "needs a function without generic parameters")),
            Some(list) if !list.is_empty() => {
                return Err(self.create_error(parameters, "needs a function without arguments"));
            }
            Some(_) => {}
        }
        if !output.is_empty() && strip_arrow(output, '-').is_none() {
            return Err(self.create_error(output.first(), "needs a function without a `where` clause"));
        }
        if get_group_contents(body, Delimiter::Brace).is_none() {
            return Err(self.create_error(body, "needs a function with a body"));
        }
        if let Some(token) = find_attribute(attributes, is_test_attribute) {
            return Err(self.create_error(token, "cannot be combined with a second test attribute such as `#[test]`"));
        }
        if self == Self::Main && !is_word(name, "main") {
            return Err(self.create_error(name, "can only be put on `fn main`; elsewhere, call `runtime::run`"));
        }
        Ok(Function { attributes, visibility, name, output, body })
    }

    fn create_error<'a>(self, token: impl Into<Option<&'a TokenTree>>, problem: &str) -> Error {
        Error::at(token, format!("`#[runtime::{}]` {problem}", self.name()))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Test => "test",
        }
    }
}

fn quote_option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

/// The first attribute whose path, written without spaces, satisfies `is_match`.
fn find_attribute(attributes: &[TokenTree], is_match: impl Fn(&str) -> bool) -> Option<&TokenTree> {
    attributes.iter().find(|token| {
        let contents = flatten(get_group_contents(token, Delimiter::Bracket).unwrap_or_default());
        let path = contents.iter().take_while(|token| matches!(token, TokenTree::Ident(_)) || is_punct(token, ':'));
        is_match(&path.map(TokenTree::to_string).collect::<String>())
    })
}

/// Only the built-in one: another crate's `test` attribute may be meant to go on top of it.
fn is_test_attribute(path: &str) -> bool {
    path == "test" || (path.contains("::prelude::") && path.ends_with("::test"))
}

#[cfg(test)]
mod tests {
    use super::Entry;

    fn expand(entry: Entry, options: &str, item: &str) -> Result<String, String> {
        let expansion = entry.expand("#[rt::x]", options.parse().unwrap(), item.parse().unwrap());
        expansion.map(|tokens| tokens.to_string().replace(' ', "")).map_err(|error| error.message)
    }

    #[test]
    fn main_keeps_its_attributes_and_return_type() {
        let expected = "#[inline] pub(crate) fn main() -> ::std::process::ExitCode { fn main() -> ! { loop {} } \
                        rt::__private::main(::core::option::Option::Some(2usize), main) }";
        let expansion = expand(Entry::Main, "max_procs = 2", "#[inline] pub(crate) fn main() -> ! { loop {} }");
        assert_eq!(expansion, Ok(expected.replace(' ', "")));
    }

    #[test]
    fn exit_code_is_discarded_only_with_should_panic() {
        let plain = expand(Entry::Test, "", "fn t() {}").unwrap();
        assert!(plain.starts_with("#[::core::prelude::v1::test]fnt()->::std::process::ExitCode{"), "{plain}");
        let panicking = expand(Entry::Test, "", "#[should_panic(expected = \"x\")] fn t() {}").unwrap();
        assert!(
            panicking.contains("test]fnt(){") && panicking.contains("let_=rt::__private::run_test("),
            "{panicking}"
        );
    }

    #[test]
    fn errors_name_the_cause() {
        for (item, cause) in [
            ("pub async fn main() {}", "remove `async`"),
            ("const fn main() {}", "remove `const`"),
            ("unsafe fn main() {}", "remove `unsafe`"),
            ("extern \"C\" fn main() {}", "remove `extern`"),
            ("fn main(count: u32) {}", "without arguments"),
            ("fn main<T>() {}", "without generic parameters"),
            ("fn main() where u8: Copy {}", "`where` clause"),
            ("fn main();", "with a body"),
            ("struct Main;", "only be put on a function"),
            ("const MAIN: fn() = || {};", "only be put on a function"),
            ("#[test] fn main() {}", "second test attribute"),
            ("#[::core::prelude::v1::test] fn main() {}", "second test attribute"),
        ] {
            for (entry, name) in [(Entry::Main, "`#[runtime::main]`"), (Entry::Test, "`#[runtime::test]`")] {
                let message = expand(entry, "", item).unwrap_err();
                assert!(message.starts_with(name) && message.contains(cause), "{item}: {message}");
            }
        }
        assert!(expand(Entry::Main, "", "fn helper() {}").unwrap_err().contains("only be put on `fn main`"));
    }
}
