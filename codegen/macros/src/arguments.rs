//! Parses `#[attributes] pub mod name = "path", option = value, ...`.

use std::path::PathBuf;

use nnbake_compiler::{Options, Setter};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Ident, Lit, LitBool, LitInt, LitStr, Path, Token, Visibility};

pub struct Arguments {
    /// The path of the crate `nnbake`, which the user may have renamed.
    pub nnbake: Path,
    /// What the runtime's build script has to say of the build's flags.
    pub build_warning: Option<LitStr>,
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub module: Ident,
    pub model: LitStr,
    pub options: Options,
}

impl Parse for Arguments {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        // `include_model!` puts these before the user's arguments.
        let nnbake = input.parse()?;
        let mut options = Options::default();
        options.target = Some(string(input)?);
        let build_warning = input.parse()?;
        input.parse::<Token![;]>()?;

        let show_usage = |error: syn::Error| {
            syn::Error::new(
                error.span(),
                "expected `mod name = \"path/to/model.tflite\"`",
            )
        };
        let attributes = Attribute::parse_outer(input)?;
        let visibility = input.parse()?;
        input.parse::<Token![mod]>().map_err(show_usage)?;
        let module = input.parse()?;
        input.parse::<Token![=]>().map_err(show_usage)?;
        let model = input.parse()?;
        parse_options(input, &mut options)?;
        Ok(Self {
            nnbake,
            build_warning,
            attributes,
            visibility,
            module,
            model,
            options,
        })
    }
}

/// Parses any number of `, option = value`, and a trailing comma.
fn parse_options(input: ParseStream<'_>, options: &mut Options) -> syn::Result<()> {
    let mut given = Vec::new();
    while !input.is_empty() {
        input.parse::<Token![,]>()?;
        if input.is_empty() {
            break;
        }
        let name: Ident = input.parse()?;
        input.parse::<Token![=]>()?;
        if given.contains(&name) {
            let message = format!("the option `{name}` is given twice");
            return Err(syn::Error::new(name.span(), message));
        }
        let Some(option) = Options::DEFINITIONS
            .iter()
            .find(|option| name == option.name)
        else {
            let message = format!("there is no option `{name}`; there are {}", option_names());
            return Err(syn::Error::new(name.span(), message));
        };
        parse_value(input, option.setter, options)?;
        given.push(name);
    }
    Ok(())
}

fn parse_value(input: ParseStream<'_>, setter: Setter, options: &mut Options) -> syn::Result<()> {
    match setter {
        Setter::Switch(set) | Setter::Bool(set) => set(options, input.parse::<LitBool>()?.value),
        Setter::Text(set) => set(options, string(input)?),
        Setter::Choice(set) => {
            let literal: LitStr = input.parse()?;
            set(options, &literal.value())
                .map_err(|error| syn::Error::new(literal.span(), error))?;
        }
        Setter::Path(set) => set(options, path(input)?),
        Setter::Paths(set) => set(options, list(input, path)?),
        Setter::Sizes(set) => set(options, list(input, size)?),
        Setter::Shapes(set) => set(options, list(input, |shape| list(shape, extent))?),
        Setter::Ranges(set) => set(options, table(input, |entry| named(entry, sizes))?),
        Setter::Names(set) => set(options, list(input, string)?),
        Setter::NamePairs(set) => set(options, table(input, |entry| named(entry, string))?),
        Setter::Values(set) => set(options, table(input, |entry| named(entry, value))?),
    }
    Ok(())
}

/// In alphabetical order, as in "`a`, `b` and `c`".
fn option_names() -> String {
    let mut names: Vec<_> = Options::DEFINITIONS
        .iter()
        .map(|option| option.name)
        .collect();
    names.sort_unstable();
    let last = names.pop().unwrap_or_default();
    format!("`{}` and `{last}`", names.join("`, `"))
}

fn string(input: ParseStream<'_>) -> syn::Result<String> {
    Ok(input.parse::<LitStr>()?.value())
}

fn path(input: ParseStream<'_>) -> syn::Result<PathBuf> {
    string(input).map(PathBuf::from)
}

fn size(input: ParseStream<'_>) -> syn::Result<usize> {
    let literal: LitInt = input.parse()?;
    match literal.base10_parse() {
        Ok(size @ 1..) => Ok(size),
        _ => Err(syn::Error::new(
            literal.span(),
            "a dimension must be a positive number",
        )),
    }
}

/// A size or a name, as text.
fn extent(input: ParseStream<'_>) -> syn::Result<String> {
    if input.peek(LitStr) {
        string(input)
    } else {
        Ok(size(input)?.to_string())
    }
}

/// `8`, `1..=8` or `(2..=8).step_by(2)`, as the command line spells them.
fn sizes(input: ParseStream<'_>) -> syn::Result<String> {
    let number = |input: ParseStream<'_>| input.parse::<LitInt>()?.base10_parse::<usize>();
    if input.peek(syn::token::Paren) {
        let (range, step);
        syn::parenthesized!(range in input);
        input.parse::<Token![.]>()?;
        let method: Ident = input.parse()?;
        if method != "step_by" {
            return Err(syn::Error::new(method.span(), "expected `step_by`"));
        }
        syn::parenthesized!(step in input);
        return Ok(format!("{}/{}", sizes(&range)?, number(&step)?));
    }
    let least = number(input)?;
    if input.parse::<Option<Token![..=]>>()?.is_some() {
        Ok(format!("{least}..={}", number(input)?))
    } else if input.parse::<Option<Token![..]>>()?.is_some() {
        Ok(format!("{least}..{}", number(input)?))
    } else {
        Ok(least.to_string())
    }
}

/// A number, a boolean or a list of those, as text for the compiler to read.
fn value(input: ParseStream<'_>) -> syn::Result<String> {
    if input.peek(syn::token::Bracket) {
        return Ok(format!("[{}]", list(input, value)?.join(", ")));
    }
    match input.parse()? {
        Lit::Int(number) => Ok(number.base10_digits().to_owned()),
        Lit::Float(number) => Ok(number.base10_digits().to_owned()),
        Lit::Bool(flag) => Ok(flag.value.to_string()),
        other => Err(syn::Error::new(
            other.span(),
            "expected a number, a boolean or a list of those",
        )),
    }
}

/// Parses `"name": value`.
fn named(
    input: ParseStream<'_>,
    value: fn(ParseStream<'_>) -> syn::Result<String>,
) -> syn::Result<(String, String)> {
    let name = string(input)?;
    input.parse::<Token![:]>()?;
    Ok((name, value(input)?))
}

/// Parses `{ entry, entry, ... }`.
fn table<T>(
    input: ParseStream<'_>,
    entry: fn(ParseStream<'_>) -> syn::Result<T>,
) -> syn::Result<Vec<T>> {
    let content;
    syn::braced!(content in input);
    let entries = content.parse_terminated(entry, Token![,])?;
    Ok(entries.into_iter().collect())
}

/// Parses `[item, item, ...]`.
fn list<T>(
    input: ParseStream<'_>,
    item: fn(ParseStream<'_>) -> syn::Result<T>,
) -> syn::Result<Vec<T>> {
    let content;
    syn::bracketed!(content in input);
    let items = content.parse_terminated(item, Token![,])?;
    Ok(items.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(text: &str) -> Options {
        let source = format!(r#"nnbake "x86_64-linux"; mod model = "model.nnb", {text}"#);
        syn::parse_str::<Arguments>(&source).unwrap().options
    }

    #[test]
    fn the_example_of_each_option_changes_its_default() {
        for option in Options::DEFINITIONS {
            let example = format!("{} = {}", option.name, option.example());
            assert_ne!(options(&example), options(""), "{example}");
        }
    }

    #[test]
    fn a_fixed_value_is_any_literal_number_or_list() {
        let fixed =
            options(r#"fixed_inputs = { "a": 16_000_i64, "b": [[-1.5, true]], }"#).fixed_inputs;
        let expected = [("a", "16000"), ("b", "[[-1.5, true]]")];
        assert_eq!(
            fixed,
            expected.map(|(name, value)| (name.into(), value.into()))
        );
    }
}
