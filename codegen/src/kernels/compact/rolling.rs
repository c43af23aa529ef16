//! A chain of layers that runs a *band* of a few rows at a time, so that the tensors between them
//! shrink to *line buffers* in its scratch space. [`plan`](crate::plan) decides where that pays.

mod code;
mod link;
mod parts;
#[cfg(test)]
mod tests;

use nnbake_compiler::Result;
use nnbake_compiler::ir::Value;
use nnbake_compiler::plan::{Overlap, WindowAxis, Windows};
use nnbake_runtime::kernels::{RollingLink, RollingOrder};
use nnbake_runtime::memory::DoubleWord;
use proc_macro2::TokenStream;
use quote::quote;

use self::code::BandCode;
pub use self::link::Link;
use crate::descriptor::{Call, Descriptor, descriptor};
use crate::kernels::kernel::{Kernel, Needs};
use crate::kernels::packer::Packer;
use crate::program::Action;

pub struct Chain<'a> {
    /// Each is the only reader of the one before.
    links: Vec<Link<'a>>,
    band_rows: usize,
    /// Where the line buffer of each link after the first starts in the scratch space. They follow
    /// the room that the links' own kernels share.
    line_buffers: Vec<usize>,
    scratch_bytes: usize,
}

impl<'a> Chain<'a> {
    pub fn new(links: Vec<Link<'a>>, band_rows: usize) -> Self {
        let own_scratch = links.iter().map(|link| link.scratch_bytes);
        let mut end = own_scratch.max().unwrap_or(0);
        let mut line_buffers = Vec::new();
        for Link { rows, .. } in &links[1..] {
            let start = end.next_multiple_of(align_of::<DoubleWord>());
            line_buffers.push(start);
            end = start + rows.spanned_rows(band_rows).min(rows.down.len) * rows.input_row_bytes;
        }
        Self {
            links,
            band_rows,
            line_buffers,
            scratch_bytes: end,
        }
    }

    /// The values inside it, each with the offset of its line buffer in the scratch space.
    pub fn line_buffers(&self) -> impl Iterator<Item = (Value, usize)> {
        let inner = self.links.iter().map(|link| link.result);
        inner.zip(self.line_buffers.iter().copied())
    }

    /// The tensors that it reads, each with how its result may overlap that.
    pub fn reads(&self) -> Vec<(Value, Overlap)> {
        let mut reads = vec![(self.links[0].input, self.overlap_through(&self.links))];
        for (index, link) in self.links.iter().enumerate() {
            if let Some(residual) = link.residual {
                reads.push((residual, self.overlap_through(&self.links[index + 1..])));
            }
        }
        reads
    }

    /// For a tensor whose rows reach the result through these last `links`. Their windows make one
    /// large window, and a row of the result is written only once all of that has been read.
    fn overlap_through(&self, links: &[Link<'_>]) -> Overlap {
        let last = self.links.last().expect("a chain has links");
        let mut down = WindowAxis {
            len: last.rows.down.positions,
            positions: last.rows.down.positions,
            ..WindowAxis::SINGLE
        };
        for link in links.iter().rev() {
            let own = link.rows.down;
            down.len = own.len;
            // A smaller stride only promises less.
            down.stride = down.stride.saturating_mul(own.stride).min(own.len);
            down.padding = own
                .padding
                .saturating_add(down.padding.saturating_mul(own.stride));
        }
        // What the last link itself reads has to last for all of its band.
        let reads_window_first = !links.is_empty();
        if !reads_window_first {
            down.padding = self.band_rows - 1;
        }
        Overlap::Trailing(Windows {
            images: last.images,
            down,
            across: WindowAxis::SINGLE,
            reads_window_first,
        })
    }

    /// About how many instructions its layers take on their own.
    pub fn instructions(&self) -> u64 {
        self.links.iter().map(Link::instructions).sum()
    }

    /// About how many the bands add to those.
    pub fn extra_instructions(&self) -> u64 {
        let links = self.links.iter().enumerate();
        links
            .map(|(index, link)| link.extra_instructions(self.band_rows, index > 0))
            .sum()
    }

    fn order(&self) -> Order {
        Order {
            links: self.links.iter().map(|link| link.rows).collect(),
            images: self.links[0].images,
            band_rows: self.band_rows,
        }
    }
}

impl Kernel for Chain<'_> {
    fn needs(&self) -> Needs {
        let overlaps = self.reads().into_iter().map(|(_, overlap)| overlap);
        Needs {
            scratch_bytes: Some(self.scratch_bytes),
            overlaps: overlaps.collect(),
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let bands = self.links.iter().map(|link| BandCode::pack(link, packer));
        let bands = bands.collect::<Result<_>>()?;
        let line_buffers = self.line_buffers().map(|(value, _)| packer.offset(value));
        Ok(Action::Kernel(Call {
            function: "roll_rows",
            descriptor: Box::new(Rolling {
                order: self.order(),
                line_buffers: line_buffers.collect(),
                bands,
            }),
            sized_fields: Vec::new(),
        }))
    }
}

/// A [`RollingOrder`] that owns its links.
#[derive(Debug)]
struct Order {
    links: Vec<RollingLink>,
    images: usize,
    band_rows: usize,
}

impl Order {
    fn borrowed(&self) -> RollingOrder<'_> {
        RollingOrder {
            links: &self.links,
            images: self.images,
            band_rows: self.band_rows,
        }
    }
}

/// The runtime's `Rolling`, with the code of each link in place of its closure.
#[derive(Debug)]
struct Rolling {
    order: Order,
    line_buffers: Vec<usize>,
    bands: Vec<BandCode>,
}

impl Descriptor for Rolling {
    fn tokens(&self) -> TokenStream {
        let links = self.order.links.tokens();
        let images = self.order.images.tokens();
        let band_rows = self.order.band_rows.tokens();
        let line_buffers = self.line_buffers.tokens();
        let arms = self.bands.iter().enumerate().map(|(index, code)| {
            let is_last = index + 1 == self.bands.len();
            let pattern = if is_last { quote!(_) } else { index.tokens() };
            quote!(#pattern => #code,)
        });
        quote! {
            Rolling {
                order: RollingOrder { links: &#links, images: #images, band_rows: #band_rows },
                line_buffers: &#line_buffers,
                compute: &|band, memory| match band.link { #(#arms)* }
            }
        }
    }
}

descriptor!(RollingLink {
    down,
    input_row_bytes,
    result_row_bytes
});
