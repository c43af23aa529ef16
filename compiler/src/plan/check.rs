//! Proves a plan safe without the planner's buffers or lifetimes: it plays the run, lets each write
//! destroy whatever it touches, and looks for a read of something destroyed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::{Demands, Loop, Plan, Traversal};
use crate::Result;
use crate::error::ensure;
use crate::ir::{Conv, Graph, NodeId, Op, Pool, Value};

pub(super) fn check(graph: &Graph, plan: &Plan, demands: &Demands<'_>) -> Result<()> {
    let mut run = Run { graph, plan, time: 0, writes: BTreeMap::new(), appeared: HashMap::new() };
    let is_dense = plan.locations.values().all(|location| location.pitches.is_none());
    ensure!(is_dense || demands.takes_pitches, "an image is inside a border");
    let (states, stored): (Vec<_>, Vec<_>) = graph.states().into_iter().unzip();
    let sources: Vec<_> =
        graph.inputs().into_iter().map(|(_, input)| input).chain(states.iter().copied()).collect();
    sources.iter().try_for_each(|&source| run.write(source, None))?;
    sources.iter().try_for_each(|&source| run.read(source))?;
    // What the steps of a group touch has to outlast all of their writes.
    let (mut in_use, mut scratches) = (Vec::new(), Vec::new());
    for &id in &plan.steps {
        let operands = graph.operands(id);
        let traversal = demands.traversal.map_or(Traversal::Any, |traversal| traversal(id));
        // These only have to be intact when the step starts, and clear of its scratch.
        let (outrun, others): (Vec<_>, Vec<_>) =
            (0..operands.len()).partition(|&operand| run.reads_ahead_of_writes(id, operand, traversal));
        if let Some(scratch) = plan.scratch(id) {
            ensure!(scratch.end <= plan.arena_bytes, "a step's scratch is outside the arena");
            run.destroy(&scratch);
        }
        outrun.into_iter().try_for_each(|operand| run.read(operands[operand]))?;
        match graph.node(id).op {
            Op::View(_) if plan.is_in_place_slice(graph, id) => run.appear(id.into())?,
            Op::Concat { axis } if graph.ty(id.into()).around(axis)[0] == 1 => {
                for (part, start) in plan.parts_to_copy(graph, id, axis) {
                    run.destroy(&(start..start + graph.ty(part).bytes()));
                }
                run.appear(id.into())?;
            }
            _ => {
                let spared = plan.is_in_place_border(graph, id).then(|| operands[0]);
                graph.results(id).try_for_each(|result| run.write(result, spared))?;
            }
        }
        scratches.extend(plan.scratch(id));
        // Reading after writing also catches a step that overwrites its own operand or result.
        in_use.extend(others.into_iter().map(|operand| operands[operand]).chain(graph.results(id)));
        if !plan.is_deferred(id) {
            scratches.drain(..).for_each(|scratch| run.destroy(&scratch));
            in_use.drain(..).try_for_each(|value| run.read(value))?;
        }
    }
    let outputs = graph.outputs().into_iter().map(|(_, output)| output);
    outputs.chain(states).chain(stored).try_for_each(|value| run.read(value))
}

struct Run<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    /// Counts the writes.
    time: usize,
    /// By their start: the end of some bytes, and the time of the last write to them. None overlap.
    writes: BTreeMap<usize, (usize, usize)>,
    appeared: HashMap<Value, usize>,
}

impl Run<'_> {
    /// From the value's first byte to its last.
    fn extent(&self, value: Value) -> Option<Range<usize>> {
        let (location, ty) = (self.plan.location(value)?, self.graph.ty(value));
        let len = match (location.pitches, &ty.shape[..]) {
            (Some([image, row]), &[images, rows, columns, channels]) => {
                (images - 1) * image + (rows - 1) * row + columns * channels * ty.element.size()
            }
            _ => self.plan.deferred.get(&value.node).copied().unwrap_or(ty.bytes()),
        };
        Some(location.offset..location.offset + len)
    }

    /// Whether the result overlaps an operand, and yet the step reads no byte of that after writing it.
    fn reads_ahead_of_writes(&self, id: NodeId, operand: usize, traversal: Traversal) -> bool {
        if traversal == Traversal::Any {
            return false;
        }
        let (graph, operands) = (self.graph, self.graph.operands(id));
        let Some((input, output)) = self.extent(operands[operand]).zip(self.extent(id.into())) else {
            return false;
        };
        if input.end <= output.start || output.end <= input.start {
            return false;
        }
        let (ty, result) = (graph.ty(operands[operand]), graph.ty(id.into()));
        let is_in_step = input == output && ty.element.size() == result.element.size();
        let Traversal::Pixels { is_gathered } = traversal else {
            return is_in_step
                && Loop::of(graph, id).is_some_and(|nest| {
                    nest.is_flat(&nest.operands[operand]) && nest.operands[operand].offset == 0
                });
        };
        if operand > 0 {
            return operand == 3 && is_in_step;
        }
        // Whether a pixel reads an input pixel, of so many in all, that is not yet written over.
        let is_safe = |[pixel, pixels]: [usize; 2], [read, reads]: [usize; 2]| {
            let written = (pixel + usize::from(!is_gathered)) * (output.len() / pixels);
            written == 0 || output.start + written <= input.start + read * (input.len() / reads)
        };
        match (&graph.node(id).op, &ty.shape[..], &result.shape[..]) {
            (Op::MatMul(_), ..) => {
                let rows = ty.count() / graph.ty(operands[1]).shape[1];
                (0..rows).all(|row| is_safe([row, rows], [row, rows]))
            }
            (
                Op::Conv(Conv { window, .. }) | Op::Pool(Pool { window, .. }),
                &[images, height, width, _],
                &[_, rows, columns, _],
            ) => {
                let first_inside = |axis: usize, position: usize, len: usize| {
                    let taps = (0..window.size[axis])
                        .map(|tap| position * window.stride[axis] + tap * window.dilation[axis]);
                    taps.filter_map(|at| at.checked_sub(window.padding[axis][0])).find(|&at| at < len)
                };
                let pixels = images * rows * columns;
                (0..pixels).all(|pixel| {
                    let (y, x) = (
                        first_inside(0, pixel / columns % rows, height),
                        first_inside(1, pixel % columns, width),
                    );
                    y.zip(x).is_none_or(|(y, x)| {
                        is_safe(
                            [pixel, pixels],
                            [(pixel / columns / rows * height + y) * width + x, images * height * width],
                        )
                    })
                })
            }
            _ => false,
        }
    }

    /// `spared` is a value that the write goes around.
    fn write(&mut self, value: Value, spared: Option<Value>) -> Result<()> {
        spared.map_or(Ok(()), |spared| self.read(spared))?;
        self.extent(value).inspect(|extent| self.destroy(extent));
        spared.into_iter().chain([value]).try_for_each(|value| self.appear(value))
    }

    /// Notes a value whose bytes are in place.
    fn appear(&mut self, value: Value) -> Result<()> {
        let name = &self.graph.node(value.node).name;
        let is_inside = self.extent(value).is_some_and(|extent| extent.end <= self.plan.arena_bytes);
        ensure!(is_inside, "{name:?} is outside the arena");
        self.appeared.insert(value, self.time);
        Ok(())
    }

    /// The earlier writes that reach into some bytes, each as its start, end and time.
    fn touching(&self, bytes: &Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        let below = self.writes.range(..bytes.end).rev().map(|(&start, &(end, time))| [start, end, time]);
        below.take_while(|&[_, end, _]| end > bytes.start)
    }

    fn destroy(&mut self, bytes: &Range<usize>) {
        if bytes.is_empty() {
            return;
        }
        for [start, end, time] in self.touching(bytes).collect::<Vec<_>>() {
            self.writes.remove(&start);
            let rests = [(start, (bytes.start, time)), (bytes.end, (end, time))];
            self.writes.extend(rests.into_iter().filter(|&(start, (end, _))| start < end));
        }
        self.time += 1;
        self.writes.insert(bytes.start, (bytes.end, self.time));
    }

    fn read(&self, value: Value) -> Result<()> {
        let (source, extent) = (self.graph.origin(value), self.extent(value));
        let is_intact = match extent.as_ref().zip(self.appeared.get(&source)) {
            Some((bytes, &since)) => bytes.is_empty() || self.touching(bytes).all(|[.., time]| time <= since),
            None => self.graph.constant(source).is_some(),
        };
        let name = &self.graph.node(value.node).name;
        ensure!(is_intact && extent == self.extent(source), "{name:?} is overwritten before its last use");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::parse;

    const DIAMOND: &str = "
        %x: f32[64] = input
        %a: f32[64] = map %x { x0 * 2.0 }
        %b: f32[64] = map %a { x0 * 3.0 }
        %c: f32[64] = map %b { x0 * 4.0 }
        %y: f32[64] = map %a, %c { x0 + x1 }
        output %y";

    fn plain() -> Demands<'static> {
        let deferred = HashMap::new();
        Demands { alignment: 64, takes_pitches: true, scratch_bytes: &|_| None, deferred, traversal: None }
    }

    fn smallest<'a>(traversal: &'a dyn Fn(NodeId) -> Traversal) -> Demands<'a> {
        Demands { alignment: 1, traversal: Some(traversal), ..plain() }
    }

    fn arena_bytes(graph: &str, demands: &Demands<'_>) -> usize {
        Plan::new(&parse(graph).unwrap(), demands).unwrap().arena_bytes
    }

    #[test]
    fn dead_values_make_room() {
        assert_eq!(arena_bytes(DIAMOND, &plain()), 3 * 256);
    }

    #[test]
    fn a_map_works_in_place_unless_its_operand_is_needed_again() {
        let in_place = smallest(&|_| Traversal::Elements);
        assert_eq!(arena_bytes(DIAMOND, &in_place), 2 * 256);
        assert_eq!(arena_bytes(&format!("{DIAMOND}\noutput %a\noutput %c"), &in_place), 3 * 256);
    }

    #[test]
    fn a_branch_that_shrinks_runs_to_its_end_first() {
        let graph = "%x: f32[1] = input
            %a: f32[100] = view %x strides=[0]
            %b: f32[100] = view %x strides=[0]
            %c: f32[1] = fold %a axis=0 { x0 + x1 }
            %d: f32[1] = fold %b axis=0 { x0 * x1 }
            %y: f32[1] = map %c, %d { x0 + x1 }
            output %y";
        assert_eq!(arena_bytes(graph, &smallest(&|_| Traversal::Any)), 4 * 102);
    }

    /// A pixel reads back one row and one pixel, which is 22 bytes.
    #[test]
    fn a_result_may_trail_its_input_and_not_by_a_byte_less() {
        let text = "%x: i8[1,8,10,2] = input\n%y: i8[1,8,10,2] = max_pool %x window=[3,3] pad=[[1,1],[1,1]]\noutput %y";
        for (is_gathered, lead) in [(true, 22), (false, 24)] {
            let (graph, traversal) = (parse(text).unwrap(), |_| Traversal::Pixels { is_gathered });
            let mut plan = Plan::new(&graph, &smallest(&traversal)).unwrap();
            assert_eq!(plan.arena_bytes, 160 + lead);
            assert!(check(&graph, &plan, &plain()).is_err());
            plan.locations.get_mut(&plan.steps[0].into()).unwrap().offset += 1;
            assert!(check(&graph, &plan, &smallest(&traversal)).is_err());
        }
    }

    #[test]
    fn a_group_keeps_its_operands_to_its_end() {
        let graph = parse(DIAMOND).unwrap();
        let steps = Plan::new(&graph, &plain()).unwrap().steps;
        let demands = Demands { deferred: [(steps[0], 64)].into(), ..plain() };
        let chain = parse(&DIAMOND.replace("map %a, %c", "map %c, %c")).unwrap();
        let mut plan = Plan::new(&chain, &demands).unwrap();
        assert_eq!(plan.arena_bytes, 2 * 256 + 64);
        let input = plan.locations[&chain.inputs()[0].1];
        plan.locations.insert(steps[1].into(), input);
        assert!(check(&chain, &plan, &demands).is_err());
    }

    #[test]
    fn a_group_keeps_its_scratch_to_its_end() {
        let chain = parse(&DIAMOND.replace("map %a, %c", "map %c, %c")).unwrap();
        let steps = Plan::new(&chain, &plain()).unwrap().steps;
        let demands = Demands { deferred: [(steps[0], 64)].into(), ..plain() };
        let mut plan = Plan::new(&chain, &demands).unwrap();
        let result = plan.locations[&steps[1].into()].offset;
        plan.scratch.insert(steps[0], result..result + 1);
        assert!(check(&chain, &plan, &demands).is_err());
    }

    #[test]
    fn scratch_on_a_live_value_is_found() {
        let graph = parse(DIAMOND).unwrap();
        let mut plan = Plan::new(&graph, &Demands { scratch_bytes: &|_| Some(100), ..plain() }).unwrap();
        let a = plan.location(plan.steps[0].into()).unwrap().offset;
        plan.scratch.insert(plan.steps[2], a + 255..a + 256);
        assert!(check(&graph, &plan, &plain()).is_err());
    }

    #[test]
    fn an_overlap_of_one_element_is_found() {
        let graph = parse(DIAMOND).unwrap();
        let mut plan = Plan::new(&graph, &plain()).unwrap();
        let [a, c] = [0, 2].map(|step| Value::from(plan.steps[step]));
        plan.arena_bytes = 4096;
        plan.locations.get_mut(&a).unwrap().offset = 2048;
        plan.locations.get_mut(&c).unwrap().offset = 2048 + 256;
        assert_eq!(check(&graph, &plan, &plain()), Ok(()));
        plan.locations.get_mut(&c).unwrap().offset -= 4;
        assert_eq!(
            check(&graph, &plan, &plain()).unwrap_err().to_string(),
            "\"a\" is overwritten before its last use"
        );
    }
}
