//! Padding whose amounts, or the elements that it reads, depend on the sizes of a run.

use super::{Composer, placeholders, stored_zero, x};
use crate::Result;
use crate::ir::BinaryOp::{Less, LessEqual, Max, Min, Rem};
use crate::ir::{ElementType, Expr, PoolKind, Size, Value, Window};

/// Where the elements of padding come from.
#[derive(Clone, Copy)]
pub(crate) enum PadSource {
    /// A value of one element. Only with this may a margin be negative, and crop.
    Fill(Value),
    Edge,
    Wrap,
    /// A mirror image without the edge element.
    Reflect,
    /// A mirror image that repeats the edge element.
    Symmetric,
}

/// Which side of an image gets the odd pixel of padding.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OddPixel {
    Before,
    After,
}

impl Composer {
    /// Pads one axis as a gather whose indices each run works out.
    pub fn pad_at_run_time(
        &mut self,
        value: Value,
        axis: usize,
        [before, after]: &[Size; 2],
        source: PadSource,
    ) -> Result<Value> {
        let ty = self.ty(value);
        let len = ty.size(axis) + before + after;
        self.require_at_most(&Size::ZERO, &len, &|| format!("the size {len} is negative"))?;
        if !matches!(source, PadSource::Fill(_)) {
            for margin in [before, after] {
                self.require_at_most(&Size::ZERO, margin, &|| "its mode cannot crop".to_owned())?;
            }
        }
        let positions = self.count_up_to(&len, ty.shape.len() - axis - 1)?;
        let extent = self.size_scalar(&ty.size(axis))?;
        let before = self.size_scalar(before)?;
        let indices = self.map_i32(&[positions, before], x(0) - x(1))?;
        let sources = self.map_i32(&[indices, extent], source.index())?;

        let picked = Expr::pick(0, axis, x(1));
        let padded = if let PadSource::Fill(fill) = source {
            let fill = self.reshape(fill, [])?;
            // An axis without elements has nothing to pick.
            let mut margins = vec![[0; 2]; ty.shape.len()];
            margins[axis][1] = usize::from(!Size::ONE.is_at_most(&ty.size(axis)));
            let value = self.pad(value, &margins, fill)?;
            let is_inside = Expr::from(0).with(LessEqual, x(1));
            self.map(
                &[value, sources, fill],
                is_inside.select(picked, x(2)),
                ty.element,
            )?
        } else {
            self.map(&[value, sources], picked, ty.element)?
        };
        self.with_quantization(padded, ty.quantization)
    }

    /// Like [`Self::pad`], for margins that may be ranged.
    pub fn pad_by_sizes(
        &mut self,
        mut value: Value,
        margins: &[[Size; 2]],
        fill: Value,
    ) -> Result<Value> {
        if !margins.as_flattened().iter().any(Size::is_ranged) {
            let extents = margins.iter().map(|pair| pair.each_ref().map(Size::extent));
            return self.pad(value, &Vec::from_iter(extents), fill);
        }
        for (axis, pair) in margins.iter().enumerate() {
            if *pair != [Size::ZERO; 2] {
                value = self.pad_at_run_time(value, axis, pair, PadSource::Fill(fill))?;
            }
        }
        Ok(value)
    }

    /// Pads so that a window starts at every stride, and returns the images for it to slide over.
    /// The padding goes into the `window`, unless it depends on a range's remainder by the stride.
    /// `pool` is `None` for a convolution.
    pub fn pad_same(
        &mut self,
        mut images: Value,
        window: &mut Window,
        odd: OddPixel,
        pool: Option<PoolKind>,
    ) -> Result<Value> {
        window.check()?;
        for axis in 0..2 {
            let size = self.ty(images).size(axis + 1);
            let total = window.overhang(axis, &size).most(&Size::ZERO);
            let before = match odd {
                OddPixel::Before => total.div_ceil(2),
                OddPixel::After => total.div_floor(2),
            };
            let margins = [before.clone(), total - before];
            if !margins.iter().any(Size::is_ranged) {
                window.padding[axis] = margins.map(|margin| margin.extent());
                continue;
            }
            // An average does not count its padding, and so would differ.
            if pool == Some(PoolKind::Average) {
                let help = "give its range a step that the product of the model's strides divides";
                return Err(size.refusal("its padding").help(help));
            }
            let ty = self.ty(images).reshaped([]);
            let fill = match (pool, ty.element) {
                (None, _) => self.filled(ty.clone(), stored_zero(&ty))?,
                (Some(_), ElementType::F32) => {
                    self.constant(ty.element, &[], &[f32::NEG_INFINITY])?
                }
                (Some(_), integer) => self.filled(ty, *integer.range().start())?,
            };
            images = self.pad_at_run_time(images, axis + 1, &margins, PadSource::Fill(fill))?;
        }
        Ok(images)
    }
}

impl PadSource {
    /// The index to read, from one that may lie outside and the axis's extent. It is negative for
    /// the fill.
    fn index(self) -> Expr {
        let [index, extent] = placeholders();
        let modulo = |period: &Expr| {
            (index.clone().with(Rem, period.clone()) + period.clone()).with(Rem, period.clone())
        };
        match self {
            Self::Fill(_) => index.clone().with(Less, extent).select(index, -1),
            Self::Edge => index.with(Max, 0),
            Self::Wrap => modulo(&extent),
            Self::Reflect => {
                let period = (extent * 2 - 2).with(Max, 1);
                modulo(&period).with(Min, period.clone() - modulo(&period))
            }
            Self::Symmetric => {
                let period = extent * 2;
                modulo(&period).with(Min, period.clone() - 1 - modulo(&period))
            }
        }
    }
}
