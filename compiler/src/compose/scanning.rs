//! Finds the scans in a loop that a file writes with indices. A read at the number of the iteration
//! becomes a scanned operand, and a write there a scanned result.

use std::collections::HashSet;

use super::{Composer, x};
use crate::Result;
use crate::ir::open_bodies::{Carried, OpenLoop};
use crate::ir::{Expr, MAX_RANK, Op, Value};

impl Composer {
    /// Scans what the body gathers at one of `iteration_numbers`, if the loop does not change it.
    pub(super) fn scan_gathers(
        &mut self,
        open: &mut OpenLoop,
        iteration_numbers: &HashSet<Value>,
    ) -> Result<()> {
        let Some(count) = open.trips.count() else {
            return Ok(());
        };
        let variant = open.variant_nodes(&self.graph);
        let gather = Op::Map(Expr::pick(0, 2, x(1)));
        for id in open.region(&self.graph, &open.outputs()).nodes {
            let [source, index] = self.graph.operands(id)[..] else {
                continue;
            };
            let is_scan = self.graph.node(id).op == gather
                && iteration_numbers.contains(&self.graph.origin(index))
                && !variant.contains(&source.node);
            if is_scan
                && let [1, _, len, _] = self.shape(source)[..]
                && len >= count
            {
                let used = self.slice(source, 2, 0..count)?;
                let whole = self.transpose(used, &[2, 0, 1, 3])?;
                let slice = self.scan_slices(open, whole)?;
                self.graph.replace(id, Op::Reshape, &[slice]);
            }
        }
        Ok(())
    }

    /// Stacks the items of each carried list that the loop fills in order, and does not read.
    /// Returns for each carried value its position among the stacked ones, if it is such a list.
    pub(super) fn stack_updates(
        &mut self,
        open: &mut OpenLoop,
        iteration_numbers: &HashSet<Value>,
    ) -> Vec<Option<usize>> {
        let mut items = Vec::new();
        let mut read = open.stacked.clone();
        for &list in &open.carried {
            let item = self.written_item(open, list, iteration_numbers);
            read.push(item.unwrap_or(list.next));
            items.push(item);
        }
        let read = open.region(&self.graph, &read).captured;
        let is_read = |(list, item): (&Carried, &Option<Value>)| {
            item.is_some() && read.contains(&list.parameter)
        };
        // A list that stays carried might read any other.
        if open.carried.iter().zip(&items).any(is_read) {
            return vec![None; items.len()];
        }
        let mut positions = Vec::new();
        for item in items {
            positions.push(item.map(|_| open.stacked.len()));
            open.stacked.extend(item);
        }
        positions
    }

    /// The item that each iteration writes at its own number, if that fills the whole list.
    fn written_item(
        &self,
        open: &OpenLoop,
        list: Carried,
        iteration_numbers: &HashSet<Value>,
    ) -> Option<Value> {
        let graph = &self.graph;
        let update = graph.origin(list.next);
        let Op::UpdateSlice { axis } = graph.node(update.node).op else {
            return None;
        };
        let [whole, item, start] = graph.operands(update.node)[..] else {
            return None;
        };
        let [outer, len, _] = graph.ty(whole).around(axis);
        let fills_list = graph.origin(whole) == list.parameter
            && iteration_numbers.contains(&graph.origin(start))
            && outer == 1
            && graph.ty(item).shape[axis] == 1
            && open.trips.count() == Some(len);
        // Stacking adds an axis.
        (fills_list && graph.ty(item).shape.len() < MAX_RANK).then_some(item)
    }
}
