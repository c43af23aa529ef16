//! Tells a kernel where values are, and stores its constants.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use bytemuck::Pod;
use nnbake_compiler::ir::{Graph, Size, TensorType, Value};
use nnbake_runtime::kernels::{Entries, Grid, Place, Strides};

use super::aliasing::Aliasing;
use crate::descriptor::Call;
use crate::program::{Layout, Pitches};
use crate::weights::WeightPool;

/// What the kernels of one graph are packed with, a step at a time.
pub struct Packer<'a> {
    pub graph: &'a Graph,
    pub pool: &'a mut WeightPool,
    layout: &'a Layout,
    aliasing: &'a Aliasing,
    /// Where the graph's own arena starts. That of a body lies inside the model's.
    start: usize,
    /// For each slot of a body: its offset in the body's layout, and where it really is.
    slots: BTreeMap<usize, usize>,
    /// Borrowed inputs, and the constants that have been stored as they are.
    places: HashMap<Value, Place>,
    /// Of the current step, from `start`.
    scratch: Option<Range<usize>>,
}

impl<'a> Packer<'a> {
    pub fn new(
        graph: &'a Graph,
        layout: &'a Layout,
        aliasing: &'a Aliasing,
        pool: &'a mut WeightPool,
    ) -> Self {
        Self {
            graph,
            pool,
            layout,
            aliasing,
            start: 0,
            slots: BTreeMap::new(),
            places: HashMap::new(),
            scratch: None,
        }
    }

    /// For a body of the current step. `foreign` pairs values of the body with those of this graph
    /// whose bytes they are.
    pub fn for_body<'b>(
        &'b mut self,
        graph: &'b Graph,
        layout: &'b Layout,
        aliasing: &'b Aliasing,
        foreign: &[(Value, Value)],
    ) -> Packer<'b> {
        let start = self.scratch().start;
        let slot =
            |&(own, outer): &(Value, Value)| (layout.locations[&own].offset, self.offset(outer));
        let slots = foreign.iter().map(slot).collect();
        Packer {
            start,
            slots,
            ..Packer::new(graph, layout, aliasing, self.pool)
        }
    }

    /// Lets the steps read inputs from the caller's slices, wherever `select` allowed that.
    pub fn borrow_inputs(&mut self) {
        for (index, (_, input)) in self.graph.inputs().into_iter().enumerate() {
            if self.aliasing.borrowed.contains(&input) {
                let arena = self.offset(input);
                self.places.insert(input, Place::Borrowed { index, arena });
            }
        }
    }

    pub fn start_step(&mut self, scratch: Option<Range<usize>>) {
        self.scratch = scratch;
    }

    /// The working memory that the step asked for.
    pub fn scratch(&self) -> Range<usize> {
        let scratch = self.scratch.as_ref().expect("the step asked for scratch");
        self.start + scratch.start..self.start + scratch.end
    }

    /// Where a value starts in the arena. It must not be a constant.
    pub fn offset(&self, value: impl Into<Value>) -> usize {
        let origin = self.graph.origin(value.into());
        let offset = self.layout.locations[&origin].offset;
        match self.slots.range(..=offset).next_back() {
            Some((own, outer)) => outer + (offset - own),
            None => self.start + offset,
        }
    }

    /// Where a value starts. A constant is stored on first use.
    pub fn place(&mut self, value: Value) -> Place {
        let origin = self.graph.origin(value);
        if let Some(&place) = self.places.get(&origin) {
            return place;
        }
        let Some(data) = self.graph.constant(origin) else {
            return Place::Arena(self.offset(origin));
        };
        let place = Place::Constant(self.pool.store(data.bytes()));
        self.places.insert(origin, place);
        place
    }

    /// Present for images inside a border.
    pub fn pitches(&self, value: Value) -> Option<Pitches> {
        self.aliasing.enclosures.get(&value)?.pitches
    }

    /// The offset of `part` in `whole`, if it is computed in place there.
    pub fn offset_inside(&self, part: Value, whole: Value) -> Option<usize> {
        let enclosure = self.aliasing.enclosures.get(&self.graph.origin(part))?;
        (enclosure.whole == whole).then_some(enclosure.offset)
    }

    /// A batch of images, dense or inside a border.
    pub fn grid(&mut self, images: Value) -> Grid {
        let mut strides = dense_strides(self.graph.ty(images));
        if let Some(Pitches { image, row }) = self.pitches(images) {
            strides.image = image;
            strides.row = row;
        }
        Grid {
            place: self.place(images),
            strides,
        }
    }

    pub fn has_fixed_pitches(&self, images: Value) -> bool {
        self.aliasing.pitched.contains(&images)
    }

    /// The bytes from one image and from one row to the next in a run, if those can differ from the
    /// [grid's](Self::grid).
    pub fn ranged_pitches(&self, images: Value) -> Option<[Size; 2]> {
        if self.pitches(images).is_some() || self.has_fixed_pitches(images) {
            return None;
        }
        let ty = self.graph.ty(images);
        let row = ty.size(2) * ty.size(3) * ty.element.size();
        Some([&row * ty.size(1), row])
    }

    /// Has each run work out the strides of the [grid](Self::grid) at `path`.
    pub fn sized_grid(&self, call: Call, path: &str, images: Value) -> Call {
        match self.ranged_pitches(images) {
            Some([image, row]) => call
                .sized(&format!("{path}.strides.image"), image)
                .sized(&format!("{path}.strides.row"), row),
            None => call,
        }
    }

    /// Appends to the constants, and returns the offset.
    pub fn store<T: Pod>(&mut self, elements: &[T]) -> usize {
        self.pool.store(bytemuck::cast_slice(elements))
    }

    /// [`Self::store`] for a table whose length the kernel is told.
    pub fn store_entries<T: Pod>(&mut self, entries: &[T]) -> Entries {
        Entries {
            offset: self.store(entries),
            len: entries.len(),
        }
    }
}

/// The strides in bytes of a batch of images that has no gaps.
pub fn dense_strides(images: &TensorType) -> Strides {
    let [_, rows, columns, channels] = images.shape[..] else {
        unreachable!("a batch of images has four axes")
    };
    let pixel = channels * images.element.size();
    let row = columns * pixel;
    Strides {
        image: rows * row,
        row,
        pixel,
    }
}
