//! `#[attributes] pub mod name = "path", option = value, ...`

use std::str::FromStr;

use nnbake_compiler::Options;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Ident, LitBool, LitInt, LitStr, Path, Token, Visibility};

const OPTIONS: &str = "`device_profile`, `extensions`, `gpu`, `input_shapes`, `optimize`, `output_capacities`, \
    `placement`, `precision_loss_allowed`, `quantization_enabled`, `signature`, `target` and `target_features`";

pub struct Arguments {
    /// The path of the crate `nnbake`.
    pub root: Path,
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub name: Ident,
    pub path: LitStr,
    pub options: Options,
}

impl Parse for Arguments {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let (root, mut defaults) = (input.parse()?, Options::default());
        defaults.target = Some(text(input)?);
        input.parse::<Token![;]>()?;
        let (attributes, visibility) = (Attribute::parse_outer(input)?, input.parse()?);
        let usage = |error: syn::Error| {
            syn::Error::new(
                error.span(),
                "expected `mod name = \"path/to/model.tflite\"`",
            )
        };
        input.parse::<Token![mod]>().map_err(usage)?;
        let name = input.parse()?;
        input.parse::<Token![=]>().map_err(usage)?;
        Ok(Self {
            root,
            attributes,
            visibility,
            name,
            path: input.parse()?,
            options: options(input, defaults)?,
        })
    }
}

fn options(input: ParseStream<'_>, mut options: Options) -> syn::Result<Options> {
    let mut given = Vec::new();
    while !input.is_empty() {
        input.parse::<Token![,]>()?;
        if input.is_empty() {
            break;
        }
        let name: Ident = input.parse()?;
        input.parse::<Token![=]>()?;
        if given.contains(&name) {
            return Err(syn::Error::new(
                name.span(),
                format!("the option `{name}` is given twice"),
            ));
        }
        match name.to_string().as_str() {
            "extensions" => options.extensions = list(input, |path| text(path).map(Into::into))?,
            "output_capacities" => options.output_capacities = list(input, extent)?,
            "input_shapes" => {
                options.input_shapes = Some(list(input, |shape| list(shape, extent))?)
            }
            "optimize" => options.optimize = Some(choice(input)?),
            "target" => options.target = Some(text(input)?),
            "target_features" => options.target_features = text(input)?,
            "placement" => options.placement = choice(input)?,
            "gpu" => options.gpu = flag(input)?,
            "precision_loss_allowed" => options.precision_loss_allowed = flag(input)?,
            "quantization_enabled" => options.quantization_enabled = flag(input)?,
            "device_profile" => options.device_profile = Some(text(input)?.into()),
            "signature" => options.signature = Some(text(input)?),
            _ => {
                let message = format!("there is no option `{name}`; there are {OPTIONS}");
                return Err(syn::Error::new(name.span(), message));
            }
        }
        given.push(name);
    }
    Ok(options)
}

fn text(input: ParseStream<'_>) -> syn::Result<String> {
    Ok(input.parse::<LitStr>()?.value())
}

fn flag(input: ParseStream<'_>) -> syn::Result<bool> {
    Ok(input.parse::<LitBool>()?.value)
}

fn choice<T: FromStr<Err = String>>(input: ParseStream<'_>) -> syn::Result<T> {
    let text: LitStr = input.parse()?;
    text.value()
        .parse()
        .map_err(|error| syn::Error::new(text.span(), error))
}

fn list<T>(
    input: ParseStream<'_>,
    item: fn(ParseStream<'_>) -> syn::Result<T>,
) -> syn::Result<Vec<T>> {
    let items;
    syn::bracketed!(items in input);
    Ok(items
        .parse_terminated(item, Token![,])?
        .into_iter()
        .collect())
}

fn extent(input: ParseStream<'_>) -> syn::Result<usize> {
    let literal: LitInt = input.parse()?;
    let extent = literal.base10_parse().ok().filter(|&extent| extent > 0);
    extent.ok_or_else(|| syn::Error::new(literal.span(), "a dimension must be a positive number"))
}
