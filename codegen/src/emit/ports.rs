//! How generated code names, describes and passes a model's inputs and outputs.

use nnbake_compiler::ir::{Graph, TensorType, Value};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::docs::{describe, text_block};
use super::identifiers;
use super::tokens::count;
use crate::descriptor::Descriptor;

/// An input or an output.
struct Port<'a> {
    name: &'a str,
    ident: Ident,
    ty: &'a TensorType,
    /// In a model with ranges, every port is a slice.
    is_slice: bool,
}

impl Port<'_> {
    /// The type of the flat array or slice that holds it.
    fn array_type(&self) -> TokenStream {
        let element = format_ident!("{}", self.ty.element.name());
        let len = count(self.ty.count() * self.ty.width());
        if self.is_slice {
            quote!([#element])
        } else {
            quote!([#element; #len])
        }
    }

    fn tensor_info(&self) -> TokenStream {
        let name = self.name;
        let element = format_ident!("{}", self.ty.element.name().to_uppercase());
        let mut shape = self.ty.shape.to_vec();
        // An element of several numbers is one more dimension.
        if self.ty.width() > 1 {
            shape.push(self.ty.width());
        }
        let shape = shape.tokens();
        let mut info =
            quote!(runtime::TensorInfo::new(#name, runtime::ElementType::#element, &#shape));
        if let Some((scale, zero_point)) = self.quantization() {
            let scale = scale.tokens();
            let zero_point = zero_point.tokens();
            info.extend(quote!(.quantized(#scale, #zero_point)));
        }
        info
    }

    /// The scale and the zero point. Those of an extension's type count if they fit exactly.
    fn quantization(&self) -> Option<(f32, i32)> {
        if let Some(built_in) = self.ty.per_tensor() {
            return Some(built_in);
        }
        let (scale, zero_point) = self.ty.extension.as_ref()?.affine()?;
        let zero_point = i32::try_from(zero_point).ok()?;
        let narrowed = scale as f32;
        (f64::from(narrowed) == scale).then_some((narrowed, zero_point))
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Input,
    Output,
}

/// All inputs or all outputs. Methods return a reference to a single port, or a struct of
/// references to several. Those to inputs are mutable.
pub(super) struct Ports<'a> {
    direction: Direction,
    ports: Vec<Port<'a>>,
}

/// What a method returns.
pub(super) struct Returned {
    pub ty: TokenStream,
    pub value: TokenStream,
}

impl<'a> Ports<'a> {
    pub fn inputs(graph: &'a Graph) -> Self {
        Self {
            direction: Direction::Input,
            ports: Self::named(graph, &graph.inputs(), "input"),
        }
    }

    pub fn outputs(graph: &'a Graph) -> Self {
        Self {
            direction: Direction::Output,
            ports: Self::named(graph, &graph.outputs(), "output"),
        }
    }

    fn named(graph: &'a Graph, ports: &[(&'a str, Value)], fallback: &str) -> Vec<Port<'a>> {
        let idents = identifiers::distinct(ports.iter().map(|&(name, _)| name), fallback);
        ports
            .iter()
            .zip(idents)
            .map(|(&(name, value), ident)| Port {
                name,
                ident,
                ty: graph.ty(value),
                is_slice: graph.takes_sizes(),
            })
            .collect()
    }

    pub fn len(&self) -> usize {
        self.ports.len()
    }

    pub fn idents_and_types(&self) -> impl Iterator<Item = (&Ident, &'a TensorType)> {
        self.ports.iter().map(|port| (&port.ident, port.ty))
    }

    pub fn has_ident(&self, ident: &str) -> bool {
        self.ports.iter().any(|port| port.ident == ident)
    }

    /// A slice with the `TensorInfo` of each.
    pub fn tensor_infos(&self) -> TokenStream {
        let infos = self.ports.iter().map(Port::tensor_info);
        quote!(&[#(#infos),*])
    }

    fn struct_name(&self) -> Ident {
        match self.direction {
            Direction::Input => format_ident!("Inputs"),
            Direction::Output => format_ident!("Outputs"),
        }
    }

    fn mutability(&self) -> TokenStream {
        match self.direction {
            Direction::Input => quote!(mut),
            Direction::Output => quote!(),
        }
    }

    /// The definition of the struct, unless there is a single port.
    pub fn struct_definition(&self) -> Option<TokenStream> {
        if self.len() == 1 {
            return None;
        }
        let name = self.struct_name();
        let docs = format!(" The model's {}.", name.to_string().to_lowercase());
        let derives = match self.direction {
            Direction::Input => quote!(Debug, PartialEq),
            Direction::Output => quote!(Clone, Copy, Debug, PartialEq),
        };
        let mutability = self.mutability();
        let fields = self.ports.iter().map(|port| {
            let description = format!("{:?}: {}", port.name, describe(port.ty));
            let docs = text_block("In row-major order.", &[description]);
            let ident = &port.ident;
            let array = port.array_type();
            quote!(#(#[doc = #docs])* pub #ident: &'a #mutability #array)
        });
        Some(quote! {
            #[doc = #docs]
            #[allow(dead_code)]
            #[derive(#derives)]
            pub struct #name<'a> { #(#fields),* }
        })
    }

    /// Returns all ports. `borrow` gives an expression for the port with an index, and the code
    /// evaluates those in `order`.
    pub fn returned(
        &self,
        order: impl IntoIterator<Item = usize>,
        borrow: impl Fn(Literal) -> TokenStream,
    ) -> Returned {
        if let [only] = &self.ports[..] {
            let mutability = self.mutability();
            let array = only.array_type();
            return Returned {
                ty: quote!(&#mutability #array),
                value: borrow(count(0)),
            };
        }
        let name = self.struct_name();
        let fields = order.into_iter().map(|index| {
            let ident = &self.ports[index].ident;
            let value = borrow(count(index));
            quote!(#ident: #value)
        });
        Returned {
            ty: quote!(#name<'_>),
            value: quote!(#name { #(#fields),* }),
        }
    }
}

/// What `Model::run` and `GpuModel::run` have in common.
pub(super) struct RunSignature {
    pub parameters: TokenStream,
    /// A slice with the bytes of each parameter.
    pub input_bytes: TokenStream,
    pub outputs: Returned,
}

impl RunSignature {
    /// `borrow_output` gives an expression for the output with an index.
    pub fn new(graph: &Graph, borrow_output: impl Fn(Literal) -> TokenStream) -> Self {
        let inputs = Ports::inputs(graph).ports;
        let idents: Vec<_> = inputs.iter().map(|port| &port.ident).collect();
        let arrays = inputs.iter().map(Port::array_type);
        let outputs = Ports::outputs(graph);
        let bytes_of = if graph.takes_sizes() {
            quote!(runtime::ranges::bytes_of)
        } else {
            quote!(runtime::support::bytes_of)
        };
        Self {
            parameters: quote!(#(#idents: &#arrays),*),
            input_bytes: quote!(&[#(#bytes_of(#idents)),*]),
            outputs: outputs.returned(0..outputs.len(), borrow_output),
        }
    }
}
