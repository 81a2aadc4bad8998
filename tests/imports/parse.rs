//! Reads a crate's modules, and the paths that each mentions, from its tokens.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use std::path::{Path, PathBuf};

const ITEM_KEYWORDS: [&str; 8] = ["fn", "struct", "enum", "union", "trait", "type", "const", "static"];

pub type Segments = Vec<String>;

/// A file, or an inline `mod` block.
#[derive(Default)]
pub struct Module {
    pub name: String,
    /// Relative to the source directory.
    pub file: PathBuf,
    pub parent: Option<usize>,
    /// The names that it defines, other than modules.
    pub items: Vec<String>,
    pub imports: Vec<Import>,
    /// The paths and single identifiers outside `use` declarations.
    pub paths: Vec<Segments>,
}

/// One leaf of a `use` tree.
pub struct Import {
    pub path: Segments,
    /// The name that it binds, or `None` for a glob.
    pub name: Option<String>,
    pub is_reexport: bool,
}

/// Returns the modules in order of declaration, the root first. Test-only code and comments are left out.
pub fn parse_crate(source_directory: &Path) -> Vec<Module> {
    let root = Module { name: "crate".into(), file: "lib.rs".into(), ..Module::default() };
    let mut parser = Parser { source_directory, modules: vec![root] };
    parser.parse_file(0, Path::new(""));
    parser.modules
}

struct Parser<'a> {
    source_directory: &'a Path,
    modules: Vec<Module>,
}

impl Parser<'_> {
    fn parse_file(&mut self, index: usize, child_directory: &Path) {
        let file = self.source_directory.join(&self.modules[index].file);
        let source = std::fs::read_to_string(&file).unwrap_or_else(|error| panic!("cannot read {file:?}: {error}"));
        let tokens = source.parse().unwrap_or_else(|error| panic!("cannot tokenize {file:?}: {error}"));
        self.parse_tokens(index, child_directory, tokens);
    }

    fn parse_tokens(&mut self, index: usize, child_directory: &Path, stream: TokenStream) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let (mut rest, mut is_public) = (&tokens[..], false);
        while let [first, tail @ ..] = rest {
            let follows_pub = std::mem::take(&mut is_public);
            rest = match (first, tail) {
                (_, [TokenTree::Group(attribute), item @ ..]) if is_punct(first, '#') => {
                    if is_test_cfg(attribute.stream()) { skip_item(item) } else { item }
                }
                (TokenTree::Ident(keyword), [TokenTree::Group(_), item @ ..] | item) if keyword == "pub" => {
                    is_public = true;
                    item
                }
                (TokenTree::Ident(keyword), [TokenTree::Ident(name), body, next @ ..]) if keyword == "mod" => {
                    self.parse_child(index, child_directory, name, body);
                    next
                }
                // `use<..>` is a capture list.
                (TokenTree::Ident(keyword), [second, ..]) if keyword == "use" && !is_punct(second, '<') => {
                    let length = tail.iter().position(|token| is_punct(token, ';')).expect("`use` ends with `;`");
                    for (path, name) in flatten_use_tree(&tail[..length], &[]) {
                        self.modules[index].imports.push(Import { path, name, is_reexport: follows_pub });
                    }
                    &tail[length..]
                }
                (TokenTree::Ident(keyword), [TokenTree::Ident(name), ..]) if is_item_keyword(keyword) => {
                    self.modules[index].items.push(name.to_string());
                    tail
                }
                (TokenTree::Ident(_), _) => {
                    let (path, next) = split_path(rest);
                    self.modules[index].paths.push(path);
                    next
                }
                (TokenTree::Group(group), _) => {
                    self.parse_tokens(index, child_directory, group.stream());
                    tail
                }
                _ => tail,
            };
        }
    }

    /// `body` is the module's block, or the `;` of a module in a file of its own.
    fn parse_child(&mut self, parent: usize, directory: &Path, name: &Ident, body: &TokenTree) {
        let (index, child_directory) = (self.modules.len(), directory.join(name.to_string()));
        let mut module = Module { name: name.to_string(), parent: Some(parent), ..Module::default() };
        if let TokenTree::Group(block) = body {
            module.file = self.modules[parent].file.clone();
            self.modules.push(module);
            self.parse_tokens(index, &child_directory, block.stream());
        } else {
            let flat_file = child_directory.with_extension("rs");
            let is_flat = self.source_directory.join(&flat_file).exists();
            module.file = if is_flat { flat_file } else { child_directory.join("mod.rs") };
            self.modules.push(module);
            self.parse_file(index, &child_directory);
        }
    }
}

fn is_punct(token: &TokenTree, expected: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == expected)
}

fn is_item_keyword(ident: &Ident) -> bool {
    ITEM_KEYWORDS.iter().any(|keyword| ident == keyword)
}

/// Whether `attribute` is `cfg(test)` or `cfg(all(test, ..))`, or the same for `loom`.
fn is_test_cfg(attribute: TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    let Some(condition) = text.strip_prefix("cfg(all(").or(text.strip_prefix("cfg(")) else { return false };
    matches!(condition.split([',', ')']).next(), Some("test" | "loom"))
}

/// Returns the tokens after the first `;` or block.
fn skip_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_block =
        |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    let end = tokens.iter().position(|token| is_punct(token, ';') || is_block(token));
    end.map_or_default(|end| &tokens[end + 1..])
}

/// Splits `a::b::c` off the front of `tokens`, with the `::` that follows it, if any.
fn split_path(mut tokens: &[TokenTree]) -> (Segments, &[TokenTree]) {
    let mut path = Vec::new();
    while let [TokenTree::Ident(segment), tail @ ..] = tokens {
        path.push(segment.to_string());
        match tail {
            [first, second, next @ ..] if is_punct(first, ':') && is_punct(second, ':') => tokens = next,
            _ => return (path, tail),
        }
    }
    (path, tokens)
}

/// Returns each leaf's path and the name that it binds.
fn flatten_use_tree(tokens: &[TokenTree], prefix: &[String]) -> Vec<(Segments, Option<String>)> {
    let (segments, rest) = split_path(tokens);
    let mut path = [prefix, &segments].concat();
    if !prefix.is_empty() && segments == ["self"] {
        path.pop();
    }
    let name = match rest {
        [] => path.last().cloned(),
        [TokenTree::Ident(_), alias] => Some(alias.to_string()),
        [TokenTree::Group(group)] => {
            let tokens: Vec<TokenTree> = group.stream().into_iter().collect();
            let subtrees = tokens.split(|token| is_punct(token, ',')).filter(|subtree| !subtree.is_empty());
            return subtrees.flat_map(|subtree| flatten_use_tree(subtree, &path)).collect();
        }
        [glob] if is_punct(glob, '*') => None,
        // It begins with `::` or `$`: another crate's path, or a macro's expansion.
        _ => return Vec::new(),
    };
    vec![(path, name)]
}
