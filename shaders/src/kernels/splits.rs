//! Shares each long sum, or other reduction, among several invocations of a workgroup.
//!
//! An *item* is what one invocation would compute alone. Each of its *splits* takes every
//! `count`th term, and they combine their parts in workgroup memory.

use std::ops::Range;

use nnbake_compiler::ir::Size;
use nnbake_gpu::limits::{MAX_WORKGROUP_MEMORY_BYTES, MAX_WORKGROUP_SIZE};

use crate::shader::{DEFAULT_WORKGROUP_SIZE, Shader, ShaderBuilder, VEC4_BYTES};
use crate::sizes::wgsl;
use crate::writer::{Code, emit};

/// The invocations that a dispatch should have, to hide the latency of memory.
pub const BUSY_INVOCATIONS: usize = 1 << 15;

/// A shorter split would not pay for its part in combining them.
const MIN_TERMS_PER_SPLIT: usize = 2;

/// So many neighbouring items in a workgroup load 128 contiguous bytes.
pub const COALESCED_ITEMS: usize = 8;

/// The most parts that one invocation combines. More take two rounds, with a barrier between.
const MAX_PARTS: usize = 16;

/// Gives an expression that combines two parts.
type Combined<'a> = &'a dyn Fn(&str, &str) -> String;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Splits {
    /// A power of two.
    pub count: usize,
    items_per_workgroup: usize,
    /// The quads that each item accumulates.
    quads: usize,
}

impl Splits {
    /// As many as it takes to keep a GPU busy, and never more than there are `terms`.
    pub fn new(items: usize, quads: usize, terms: usize) -> Self {
        let wanted = BUSY_INVOCATIONS
            .div_ceil(items)
            .min(terms / MIN_TERMS_PER_SPLIT);
        let max_size = MAX_WORKGROUP_SIZE.min(floor_to_power_of_two(
            MAX_WORKGROUP_MEMORY_BYTES / (quads * VEC4_BYTES),
        ));
        let count = floor_to_power_of_two(wanted.clamp(1, max_size));
        let size = (count * COALESCED_ITEMS).max(DEFAULT_WORKGROUP_SIZE);
        Self {
            count,
            items_per_workgroup: (size.min(max_size) / count).min(items.next_power_of_two()),
            quads,
        }
    }

    /// For a kernel that lays its workgroups out itself. Both numbers are powers of two.
    pub fn in_workgroups(count: usize, items_per_workgroup: usize, quads: usize) -> Self {
        Self {
            count,
            items_per_workgroup,
            quads,
        }
    }

    /// For terms that have to be combined in order.
    pub fn none(items: usize) -> Self {
        Self::new(items, 1, 1)
    }

    pub fn workgroup_size(self) -> usize {
        self.items_per_workgroup * self.count
    }

    /// Finishes a shader. `body` is given the variables `item` and `split`, and `index`, which
    /// differs from `item` in a spare invocation. The items accumulate quads of `quad_type`.
    pub fn for_each_item<'a>(
        self,
        mut shader: ShaderBuilder<'a>,
        items: &Size,
        quad_type: &str,
        body: impl FnOnce(&mut Code),
    ) -> Shader<'a> {
        let items_per_workgroup = self.items_per_workgroup;
        let workgroups = items.div_ceil(items_per_workgroup as i64);
        let items = wgsl(items);
        let code = &mut shader.code;
        if self.count > 1 {
            let length = self.workgroup_size() * self.quads;
            emit!(code, "var<workgroup> parts: array<{quad_type}, {length}>;");
        }
        code.block("fn compute(workgroup: u32, invocation: u32)", |code| {
            // Invocations beyond the last item repeat it, since all have to reach the barriers.
            emit!(
                code,
                "let index = workgroup * {items_per_workgroup} + invocation % {items_per_workgroup};
                let item = min(index, {items} - 1);"
            );
            if self.count > 1 {
                emit!(code, "let split = invocation / {items_per_workgroup};");
            } else {
                code.lines("let split = 0u;");
            }
            body(code);
        });
        shader.for_each_workgroup(workgroups, self.workgroup_size())
    }

    /// Runs `body` for this split's share of the `terms`, as the variable `term`.
    ///
    /// The loop has `copies` of the body, whose loads can then overlap.
    pub fn for_each_term(
        self,
        code: &mut Code,
        terms: Range<usize>,
        copies: usize,
        body: impl Fn(&mut Code),
    ) {
        let count = self.count;
        let turn = |code: &mut Code, header: &str, first_term: String| {
            code.block(header, |code| {
                emit!(code, "let term = {first_term} + split;");
                body(code);
            });
        };
        let stride = copies * count;
        let mut start = terms.start;
        if terms.len() >= 2 * stride {
            let end = terms.end - terms.len() % stride;
            let header = format!("for (var first = {start}u; first < {end}; first += {stride})");
            code.block(header, |code| {
                for copy in 0..copies {
                    turn(code, "", format!("first + {}", copy * count));
                }
            });
            start = end;
        }
        for first in (start..terms.end).step_by(count) {
            let header = match terms.end - first {
                left if left < count => format!("if split < {left}"),
                _ => String::new(),
            };
            turn(code, &header, first.to_string());
        }
    }

    /// The same from `start` to an `end` that may follow the ranges.
    pub fn for_each_term_to(
        self,
        code: &mut Code,
        start: usize,
        end: &Size,
        copies: usize,
        body: impl Fn(&mut Code),
    ) {
        if !end.is_ranged() {
            return self.for_each_term(code, start..end.extent(), copies, body);
        }
        let (end, count) = (wgsl(end), self.count);
        let header = format!("for (var term = {start} + split; term < {end}; term += {count})");
        code.block(header, body);
    }

    /// Combines each of the `variables` over an item's splits. The first split then runs `store`.
    pub fn combine(
        self,
        code: &mut Code,
        variables: &[String],
        combined: impl Fn(&str, &str) -> String,
        store: impl FnOnce(&mut Code),
    ) {
        if self.count > MAX_PARTS {
            code.either(
                |code| self.combine_in_rounds(code, variables, &combined),
                |code| self.combine_by_shuffles(code, variables, &combined),
            );
        } else if self.count > 1 {
            self.combine_in_rounds(code, variables, &combined);
        }
        code.block("if split == 0 && index == item", store);
    }

    fn combine_in_rounds(self, code: &mut Code, variables: &[String], combined: Combined<'_>) {
        self.share(code, variables);
        let mut remaining = self.count;
        while remaining > 1 {
            let parts = if remaining <= MAX_PARTS {
                remaining
            } else {
                1 << remaining.ilog2().div_ceil(2)
            };
            remaining /= parts;
            let stride = remaining * self.items_per_workgroup;
            code.lines("workgroupBarrier();");
            code.block(format!("if split < {remaining}"), |code| {
                code.block(format!("for (var i = 1u; i < {parts}; i++)"), |code| {
                    self.take_part(code, variables, &format!("i * {stride}"), combined);
                });
                if remaining > 1 {
                    self.share(code, variables);
                }
            });
        }
    }

    /// Takes one barrier, and leaves one part for each subgroup.
    fn combine_by_shuffles(self, code: &mut Code, variables: &[String], combined: Combined<'_>) {
        let (items, size) = (self.items_per_workgroup, self.workgroup_size());
        let header = format!("for (var apart = {items}u; apart < span; apart *= 2)");
        code.block(header, |code| {
            for variable in variables {
                let other = format!("other_{variable}");
                emit!(code, "let {other} = subgroupShuffleXor({variable}, apart);");
                emit!(code, "{variable} = {};", combined(variable, &other));
            }
        });
        code.block(format!("if invocation % span < {items}"), |code| {
            self.share(code, variables);
            emit!(code, "next_part[invocation] = max(span, {items});");
        });
        code.lines("workgroupBarrier();");
        code.block("if split == 0", |code| {
            let header = format!(
                "for (var i = next_part[invocation]; i < {size}; i += next_part[invocation + i])"
            );
            code.block(header, |code| {
                self.take_part(code, variables, "i", combined)
            });
        });
    }

    fn share(self, code: &mut Code, variables: &[String]) {
        for (index, variable) in variables.iter().enumerate() {
            let start = index * self.workgroup_size();
            emit!(code, "parts[{start} + invocation] = {variable};");
        }
    }

    /// Combines the `variables` with those of the invocation that is `distance` further on.
    fn take_part(
        self,
        code: &mut Code,
        variables: &[String],
        distance: &str,
        combined: Combined<'_>,
    ) {
        for (index, variable) in variables.iter().enumerate() {
            let start = index * self.workgroup_size();
            let part = format!("parts[{start} + invocation + {distance}]");
            emit!(code, "{variable} = {};", combined(variable, &part));
        }
    }
}

fn floor_to_power_of_two(number: usize) -> usize {
    1 << number.ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_sums_of_few_items_are_split() {
        let count = |items, terms| Splits::new(items, 1, terms).count;
        assert_eq!(
            [1, 3, 4, 100, 4096].map(|terms| count(10, terms)),
            [1, 1, 2, 32, 256]
        );
        assert_eq!(count(BUSY_INVOCATIONS, 4096), 1);
    }

    #[test]
    fn every_workgroup_fits_webgpu() {
        for items in [1, 3, 100, 5000, 1 << 24] {
            for quads in 1..=16 {
                for terms in [1, 7, 100, 1 << 24] {
                    let splits = Splits::new(items, quads, terms);
                    let size = splits.workgroup_size();
                    assert!((1..=MAX_WORKGROUP_SIZE).contains(&size), "{splits:?}");
                    assert!(
                        size * quads * VEC4_BYTES <= MAX_WORKGROUP_MEMORY_BYTES,
                        "{splits:?}"
                    );
                }
            }
        }
    }
}
