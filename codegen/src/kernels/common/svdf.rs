//! The part of an SVDF layer that runs over time. It shifts its state in place.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{F32, I8};
use nnbake_compiler::ir::{Cell, NodeId, Op, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site, Update};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Svdf {
    node: NodeId,
    zero_point: i32,
    newest: Value,
    weights: Value,
    past: Value,
    present: Value,
    is_compact: bool,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let (&Op::Cell(Cell::Svdf { zero_point }), &[newest, weights, past]) =
        (site.op, &site.operands[..])
    else {
        return None;
    };
    Some(Box::new(Svdf {
        node: site.node,
        zero_point,
        newest,
        weights,
        past,
        present: site.graph.results(site.node).nth(1)?,
        is_compact: site.target.is_compact(),
    }))
}

impl Kernel for Svdf {
    fn needs(&self) -> Needs {
        Needs {
            updates: vec![Update {
                operand: self.past,
                result: self.present,
            }],
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let graph = packer.graph;
        let [rows, filters, memory] = graph.ty(self.past).dimensions()?;
        let layer = kernels::Svdf {
            rows,
            filters,
            memory,
            newest: packer.place(self.newest),
            weights: packer.place(self.weights),
            past: packer.place(self.past),
            sums: packer.offset(self.node),
            present: packer.offset(self.present),
            zero_point: self.zero_point,
        };
        let elements = [self.past, self.weights].map(|value| graph.ty(value).element);
        Ok(Action::Kernel(match elements {
            [F32, _] => call!(svdf_f32(layer)),
            [I8, I8] if self.is_compact => call!(compact::svdf_i8_i8(layer)),
            [I8, _] if self.is_compact => call!(compact::svdf_i8_i16(layer)),
            [_, I8] if self.is_compact => call!(compact::svdf_i16_i8(layer)),
            _ if self.is_compact => call!(compact::svdf_i16_i16(layer)),
            [I8, I8] => call!(svdf_i8_i8(layer)),
            [I8, _] => call!(svdf_i8_i16(layer)),
            [_, I8] => call!(svdf_i16_i8(layer)),
            _ => call!(svdf_i16_i16(layer)),
        }))
    }
}

descriptor!(Svdf {
    rows,
    filters,
    memory,
    newest,
    weights,
    past,
    sums,
    present,
    zero_point
});
