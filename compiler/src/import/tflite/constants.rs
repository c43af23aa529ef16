//! The data of constant tensors, which a file may store sparse or with two numbers to a byte.

use super::schema::{SparseDimension, Sparsity, TensorInfo};
use super::{Contents, TfliteImporter};
use crate::error::ensure;
use crate::ir::{Data, ElementType, Op, TensorType, Value, dense_strides};
use crate::{Error, Result};

impl<'a> TfliteImporter<'a> {
    pub(super) fn buffer(&self, tensor: &TensorInfo) -> Result<&'a [u8]> {
        match self.model.buffers.get(tensor.buffer as usize) {
            Some(bytes) => Ok(bytes),
            // Buffer 0 means no data, and a file without constants may not even list it.
            None if tensor.buffer == 0 => Ok(&[]),
            None => {
                let message = format!("the file has no buffer {}", tensor.buffer);
                Err(tensor.in_error(Error::new(message)))
            }
        }
    }

    /// The parts of a complex tensor that no operator has written, or a stand-in for them.
    pub(super) fn complex_constant(&mut self, index: i32, mut shape: Vec<usize>) -> Result<Value> {
        let tensor = self.tensor(index)?;
        tensor.check_supported()?;
        shape.push(2);
        let ty = TensorType::new(ElementType::F32, shape);
        ty.check()?;
        let pairs = if self.frame.skipped.contains(&index) {
            self.add(&tensor.name, Op::Input, &[], ty)?
        } else {
            self.constant(tensor, ty).map_err(Error::of_the_file)?
        };
        self.frame.tensors.insert(index, Contents::Complex(pairs));
        Ok(pairs)
    }

    pub(super) fn constant(&mut self, tensor: &TensorInfo, ty: TensorType) -> Result<Value> {
        let data = self.data(tensor, &ty)?;
        self.add(&tensor.name, Op::Constant(data), &[], ty)
            .map_err(|error| tensor.in_error(error))
    }

    /// The tensor's data, made dense and with a byte for each `i4`.
    fn data(&mut self, tensor: &TensorInfo, ty: &TensorType) -> Result<Data> {
        let bytes = self.buffer(tensor)?;
        if let Some(sparsity) = &tensor.sparsity {
            self.composer.check_room(ty)?;
            ensure!(
                tensor.type_name() != "i4",
                "tensor {:?} is both sparse and i4",
                tensor.name
            );
            let damaged = || {
                tensor.in_error(Error::new(
                    "its sparse indices do not fit its shape or its data",
                ))
            };
            return densify(sparsity, bytes, ty)
                .map(|dense| Data::new(&dense))
                .ok_or_else(damaged);
        }
        ensure!(
            !bytes.is_empty(),
            "tensor {:?} has no data, and no earlier operator writes it",
            tensor.name
        );
        if tensor.type_name() == "i4" {
            ensure!(
                bytes.len() == ty.count().div_ceil(2),
                "tensor {:?} has {} bytes",
                tensor.name,
                bytes.len()
            );
            return Ok(Data::from_nibbles(bytes, ty.count(), true));
        }
        let cached = self.buffers.entry(tensor.buffer);
        Ok(cached.or_insert_with(|| Data::new(bytes)).clone())
    }
}

/// `None` if the indices do not fit the shape or the number of values.
fn densify(sparsity: &Sparsity, values: &[u8], ty: &TensorType) -> Option<Vec<u8>> {
    let offsets = stored_offsets(sparsity, &ty.shape)?;
    let size = ty.element.size();
    if values.len() != offsets.len() * size {
        return None;
    }
    let mut dense = vec![0; ty.bytes()];
    for (offset, value) in offsets.into_iter().zip(values.chunks(size)) {
        dense[offset * size..][..size].copy_from_slice(value);
    }
    Some(dense)
}

/// The extent and the stride of each of the tensor's axes, counted in blocks, and then of each axis
/// within a block.
fn blocked_axes(sparsity: &Sparsity, shape: &[usize]) -> Option<Vec<(usize, usize)>> {
    let Sparsity {
        order,
        blocked,
        dimensions,
    } = sparsity;
    let rank = shape.len();
    let is_permutation = order.len() == rank + blocked.len()
        && (0..order.len()).all(|axis| order.contains(&(axis as i32)));
    if !is_permutation || dimensions.len() != order.len() {
        return None;
    }
    let mut axes: Vec<_> = shape.iter().copied().zip(dense_strides(shape)).collect();
    for (index, &axis) in blocked.iter().enumerate() {
        let level = order
            .iter()
            .position(|&listed| listed as usize == rank + index)?;
        let SparseDimension::Dense(block @ 1..) = dimensions[level] else {
            return None;
        };
        let (extent, stride) = *axes[..rank].get(axis as usize)?;
        if extent % block != 0 {
            return None;
        }
        axes[axis as usize] = (extent / block, stride * block);
        axes.push((block, stride));
    }
    Some(axes)
}

/// The offset in the dense tensor of each stored value. The file nests the axes in its own order.
fn stored_offsets(sparsity: &Sparsity, shape: &[usize]) -> Option<Vec<usize>> {
    let axes = blocked_axes(sparsity, shape)?;
    let mut offsets = vec![0];
    for (&axis, dimension) in sparsity.order.iter().zip(&sparsity.dimensions) {
        let (extent, stride) = axes[axis as usize];
        let mut inner = Vec::new();
        for (row, outer) in offsets.into_iter().enumerate() {
            match dimension {
                SparseDimension::Dense(len) if *len == extent => {
                    inner.extend((0..extent).map(|index| outer + index * stride));
                }
                SparseDimension::Dense(_) => return None,
                SparseDimension::Compressed { segments, indices } => {
                    let present = indices.get(*segments.get(row)?..*segments.get(row + 1)?)?;
                    if present.len() > extent || present.iter().any(|&index| index >= extent) {
                        return None;
                    }
                    inner.extend(present.iter().map(|index| outer + index * stride));
                }
            }
        }
        offsets = inner;
    }
    Some(offsets)
}
