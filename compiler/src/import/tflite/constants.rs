//! The data of constant tensors, which a file may store sparse or with two numbers to a byte.

use super::Importer;
use super::schema::{Dimension, Sparsity, Tensor};
use crate::error::{ensure, ensure_supported};
use crate::ir::{Data, ElementType, Op, TensorType, Value, dense_strides};
use crate::{Error, Result};

impl<'a> Importer<'a> {
    fn buffer(&self, tensor: &Tensor) -> Result<&'a [u8]> {
        let missing = || {
            tensor.blame(Error::new(format!(
                "the file has no buffer {}",
                tensor.buffer
            )))
        };
        // Buffer 0 means no data, and a file without constants may not even list it.
        let listed = self.model.buffers.get(tensor.buffer as usize).copied();
        listed
            .or((tensor.buffer == 0).then_some(&[]))
            .ok_or_else(missing)
    }

    /// A constant of `f64`, which the graph lacks, as the `i64`s with the same bits.
    pub(super) fn bits_of_doubles(&mut self, tensor: &Tensor) -> Result<Value> {
        tensor.check_ordinary()?;
        ensure_supported!(
            !self.buffer(tensor)?.is_empty(),
            "only a constant can be an f64"
        );
        let ty = TensorType::new(ElementType::I64, tensor.fixed_shape()?);
        let data = self.data(tensor, &ty)?;
        self.add(&tensor.name, Op::Constant(data), &[], ty)
            .map_err(|error| tensor.blame(error))
    }

    /// Dense, and with a byte for each `i4`.
    pub(super) fn data(&mut self, tensor: &Tensor, ty: &TensorType) -> Result<Data> {
        let bytes = self.buffer(tensor)?;
        if let Some(sparsity) = &tensor.sparsity {
            self.made.composer.check_room(ty)?;
            ensure!(
                tensor.type_name() != "i4",
                "tensor {:?} is both sparse and i4",
                tensor.name
            );
            let damaged = || {
                tensor.blame(Error::new(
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
            let halves = bytes
                .iter()
                .flat_map(|&byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]);
            return Ok(Data::new(&halves.take(ty.count()).collect::<Vec<_>>()));
        }
        Ok(self
            .data
            .entry(tensor.buffer)
            .or_insert_with(|| Data::new(bytes))
            .clone())
    }
}

/// The file nests the tensor's axes, and after them the axes within a block, in an order of its own.
fn densify(
    Sparsity {
        order,
        blocked,
        dimensions,
    }: &Sparsity,
    values: &[u8],
    ty: &TensorType,
) -> Option<Vec<u8>> {
    let (rank, size) = (ty.shape.len(), ty.element.size());
    let is_listed = order.len() == rank + blocked.len()
        && (0..order.len()).all(|axis| order.contains(&(axis as i32)));
    (is_listed && dimensions.len() == order.len()).then_some(())?;
    // The extent and the stride of each axis, blocks' included.
    let mut axes: Vec<_> = ty
        .shape
        .iter()
        .copied()
        .zip(dense_strides(&ty.shape))
        .collect();
    for (index, &axis) in blocked.iter().enumerate() {
        let level = order
            .iter()
            .position(|&listed| listed as usize == rank + index)?;
        let (Dimension::Dense(block @ 1..), (extent, stride)) =
            (&dimensions[level], *axes[..rank].get(axis as usize)?)
        else {
            return None;
        };
        axes[axis as usize] = (
            Some(extent / block).filter(|blocks| blocks * block == extent)?,
            stride * block,
        );
        axes.push((*block, stride));
    }

    let mut places = vec![0];
    for (&axis, dimension) in order.iter().zip(dimensions) {
        let ((extent, stride), mut inner) = (axes[axis as usize], Vec::new());
        for (row, outer) in places.into_iter().enumerate() {
            match dimension {
                Dimension::Dense(len) if *len == extent => {
                    inner.extend((0..extent).map(|index| outer + index * stride))
                }
                Dimension::Dense(_) => return None,
                Dimension::Compressed { segments, indices } => {
                    let listed = indices.get(*segments.get(row)?..*segments.get(row + 1)?)?;
                    (listed.len() <= extent && listed.iter().all(|&index| index < extent))
                        .then_some(())?;
                    inner.extend(listed.iter().map(|index| outer + index * stride));
                }
            }
        }
        places = inner;
    }
    let mut dense = Some(vec![0; ty.bytes()]).filter(|_| values.len() == places.len() * size)?;
    places
        .into_iter()
        .zip(values.chunks(size))
        .for_each(|(place, value)| dense[place * size..][..size].copy_from_slice(value));
    Some(dense)
}
