//! The options tables of built-in operators, with their fields named and ordered as in
//! `schema.fbs`.
//!
//! A table lists the fields that the importer accounts for: it reads them, or they repeat what the
//! tensors say. An operator that sets a later field is refused.

use planus::{TableRead, Vector};

use super::schema::Operator;
use super::table::Table;
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;

#[derive(Clone, Copy)]
pub(super) struct OptionsSchema {
    /// The table's number in the `BuiltinOptions` union.
    union_tag: u8,
    /// Whether that union is `BuiltinOptions2` instead.
    is_in_second_union: bool,
    fields: &'static [&'static str],
}

const fn schema(union_tag: u8, fields: &'static [&'static str]) -> OptionsSchema {
    OptionsSchema {
        union_tag,
        is_in_second_union: false,
        fields,
    }
}

/// Accepts any table, as long as it sets no field.
pub(super) const NONE: OptionsSchema = schema(0, &[]);

pub(super) const ADD: OptionsSchema = schema(11, &["fused_activation_function", "pot_scale_int16"]);
pub(super) const ARG_MAX: OptionsSchema = schema(40, &["output_type"]);
pub(super) const ARG_MIN: OptionsSchema = schema(57, &["output_type"]);
pub(super) const BATCH_MATMUL: OptionsSchema =
    schema(101, &["adj_x", "adj_y", "asymmetric_quantize_inputs"]);
pub(super) const BUCKETIZE: OptionsSchema = schema(115, &["boundaries"]);
pub(super) const CALL_ONCE: OptionsSchema = schema(103, &["init_subgraph_index"]);
pub(super) const CAST: OptionsSchema = schema(37, &["in_data_type", "out_data_type"]);
pub(super) const CONCATENATION: OptionsSchema = schema(10, &["axis", "fused_activation_function"]);
pub(super) const CONV_2D: OptionsSchema = schema(
    1,
    &[
        "padding",
        "stride_w",
        "stride_h",
        "fused_activation_function",
        "dilation_w_factor",
        "dilation_h_factor",
        "quantized_bias_type",
    ],
);
pub(super) const CONV_3D: OptionsSchema = schema(
    106,
    &[
        "padding",
        "stride_d",
        "stride_w",
        "stride_h",
        "fused_activation_function",
        "dilation_d_factor",
        "dilation_w_factor",
        "dilation_h_factor",
    ],
);
pub(super) const CUMSUM: OptionsSchema = schema(102, &["exclusive", "reverse"]);
pub(super) const DEPTHWISE_CONV_2D: OptionsSchema = schema(
    2,
    &[
        "padding",
        "stride_w",
        "stride_h",
        "depth_multiplier",
        "fused_activation_function",
        "dilation_w_factor",
        "dilation_h_factor",
    ],
);
pub(super) const DEPTH_TO_SPACE: OptionsSchema = schema(94, &["block_size"]);
pub(super) const DIV: OptionsSchema = schema(29, &["fused_activation_function"]);
pub(super) const FULLY_CONNECTED: OptionsSchema = schema(
    8,
    &[
        "fused_activation_function",
        "weights_format",
        "keep_num_dims",
        "asymmetric_quantize_inputs",
        "quantized_bias_type",
    ],
);
pub(super) const GATHER: OptionsSchema = schema(23, &["axis", "batch_dims"]);
pub(super) const GELU: OptionsSchema = schema(116, &["approximate"]);
pub(super) const IF: OptionsSchema = schema(92, &["then_subgraph_index", "else_subgraph_index"]);
pub(super) const L2_NORM: OptionsSchema = schema(12, &["fused_activation_function"]);
pub(super) const LEAKY_RELU: OptionsSchema = schema(75, &["alpha"]);
pub(super) const LOCAL_RESPONSE_NORMALIZATION: OptionsSchema =
    schema(13, &["radius", "bias", "alpha", "beta"]);
pub(super) const LSTM: OptionsSchema = schema(
    14,
    &[
        "fused_activation_function",
        "cell_clip",
        "proj_clip",
        "kernel_type",
        "asymmetric_quantize_inputs",
    ],
);
pub(super) const MIRROR_PAD: OptionsSchema = schema(77, &["mode"]);
pub(super) const MUL: OptionsSchema = schema(21, &["fused_activation_function"]);
pub(super) const ONE_HOT: OptionsSchema = schema(61, &["axis"]);
pub(super) const PACK: OptionsSchema = schema(59, &["values_count", "axis"]);
pub(super) const POOL_2D: OptionsSchema = schema(
    5,
    &[
        "padding",
        "stride_w",
        "stride_h",
        "filter_width",
        "filter_height",
        "fused_activation_function",
    ],
);
pub(super) const REDUCER: OptionsSchema = schema(27, &["keep_dims"]);
/// The model's own seed takes the place of both.
pub(super) const RANDOM: OptionsSchema = schema(114, &["seed", "seed2"]);
pub(super) const RESHAPE: OptionsSchema = schema(17, &["new_shape"]);
pub(super) const RESIZE_BILINEAR: OptionsSchema = schema(
    15,
    &[
        "new_height",
        "new_width",
        "align_corners",
        "half_pixel_centers",
    ],
);
pub(super) const RESIZE_NEAREST_NEIGHBOR: OptionsSchema =
    schema(74, &["align_corners", "half_pixel_centers"]);
pub(super) const REVERSE_SEQUENCE: OptionsSchema = schema(87, &["seq_dim", "batch_dim"]);
pub(super) const RNN: OptionsSchema = schema(
    7,
    &["fused_activation_function", "asymmetric_quantize_inputs"],
);
pub(super) const SEQUENCE_RNN: OptionsSchema = schema(
    31,
    &[
        "time_major",
        "fused_activation_function",
        "asymmetric_quantize_inputs",
    ],
);
pub(super) const SHAPE: OptionsSchema = schema(55, &["out_type"]);
pub(super) const SOFTMAX: OptionsSchema = schema(9, &["beta"]);
pub(super) const SPACE_TO_DEPTH: OptionsSchema = schema(19, &["block_size"]);
pub(super) const SPARSE_TO_DENSE: OptionsSchema = schema(50, &["validate_indices"]);
pub(super) const SPLIT: OptionsSchema = schema(35, &["num_splits"]);
pub(super) const SPLIT_V: OptionsSchema = schema(79, &["num_splits"]);
pub(super) const SQUEEZE: OptionsSchema = schema(30, &["squeeze_dims"]);
pub(super) const STABLEHLO_COMPOSITE: OptionsSchema = OptionsSchema {
    union_tag: 21,
    is_in_second_union: true,
    fields: &[
        "name",
        "decomposition_subgraph_index",
        "composite_attributes",
        "composite_attributes_format",
        "version",
    ],
};
pub(super) const STRIDED_SLICE: OptionsSchema = schema(
    32,
    &[
        "begin_mask",
        "end_mask",
        "ellipsis_mask",
        "new_axis_mask",
        "shrink_axis_mask",
        "offset",
    ],
);
pub(super) const SUB: OptionsSchema = schema(28, &["fused_activation_function", "pot_scale_int16"]);
pub(super) const SVDF: OptionsSchema = schema(
    6,
    &[
        "rank",
        "fused_activation_function",
        "asymmetric_quantize_inputs",
    ],
);
pub(super) const TRANSPOSE_CONV: OptionsSchema = schema(
    49,
    &[
        "padding",
        "stride_w",
        "stride_h",
        "fused_activation_function",
        "quantized_bias_type",
    ],
);
pub(super) const UNIDIRECTIONAL_SEQUENCE_LSTM: OptionsSchema = schema(
    71,
    &[
        "fused_activation_function",
        "cell_clip",
        "proj_clip",
        "time_major",
        "asymmetric_quantize_inputs",
        "diagonal_recurrent_tensors",
    ],
);
pub(super) const UNPACK: OptionsSchema = schema(64, &["num", "axis"]);
pub(super) const VAR_HANDLE: OptionsSchema = schema(111, &["container", "shared_name"]);
pub(super) const WHILE: OptionsSchema = schema(93, &["cond_subgraph_index", "body_subgraph_index"]);

/// The options of one operator in the file. A field that is absent is zero, false or empty.
#[derive(Clone, Copy)]
pub(super) struct BuiltinOptions<'a> {
    schema: OptionsSchema,
    table: Option<Table<'a>>,
}

impl<'a> BuiltinOptions<'a> {
    /// Refuses the table of another operator, and one that sets a field that `schema` lacks.
    pub fn new(schema: OptionsSchema, operator: &Operator<'a>) -> Result<Self> {
        /// How far past the known fields to look for ones from a newer schema.
        const LOOKAHEAD: usize = 16;

        let (union_tag, table) = if schema.is_in_second_union {
            (operator.options_2_type, operator.options_2)
        } else {
            (operator.options_type, operator.options)
        };
        let table = if union_tag == 0 { None } else { table };
        if let Some(table) = table {
            let known = schema.fields.len();
            ensure!(
                union_tag == schema.union_tag || known == 0,
                "its options are those of another operator"
            );
            for field in known..known + LOOKAHEAD {
                ensure_supported!(
                    !table.has(field)?,
                    "it sets option number {field}, which nnbake does not know"
                );
            }
        }
        Ok(Self { schema, table })
    }

    /// Panics if the operator's schema lacks the name, whatever the file holds.
    fn field_number(&self, name: &str) -> usize {
        let number = self.schema.fields.iter().position(|&field| field == name);
        number.unwrap_or_else(|| panic!("{name} is not among {:?}", self.schema.fields))
    }

    fn get<T: TableRead<'a>>(&self, name: &str) -> Result<Option<T>> {
        let field = self.field_number(name);
        match self.table {
            Some(table) => table.optional(field),
            None => Ok(None),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// The number of an enumeration's member.
    pub fn code(&self, name: &str) -> Result<u8> {
        Ok(self.get(name)?.unwrap_or(0))
    }

    pub fn float(&self, name: &str) -> Result<f32> {
        Ok(self.get(name)?.unwrap_or(0.0))
    }

    pub fn int(&self, name: &str) -> Result<i64> {
        Ok(self.get::<i32>(name)?.unwrap_or(0).into())
    }

    /// An integer that cannot be negative.
    pub fn count(&self, name: &str) -> Result<usize> {
        count(self.int(name)?)
    }

    pub fn int_list(&self, name: &str) -> Result<Vec<i64>> {
        Ok(match self.get::<Vector<'_, i32>>(name)? {
            Some(list) => list.iter().map(i64::from).collect(),
            None => Vec::new(),
        })
    }

    pub fn float_list(&self, name: &str) -> Result<Vec<f32>> {
        let list = self.get::<Vector<'_, f32>>(name)?;
        Ok(list.iter().flat_map(|list| list.iter()).collect())
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let bytes: &[u8] = self.get(name)?.unwrap_or_default();
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    /// Vertical, then horizontal.
    pub fn stride(&self) -> Result<[usize; 2]> {
        Ok([self.count("stride_h")?, self.count("stride_w")?])
    }

    /// A count that is 1 if it is absent.
    pub fn factor(&self, name: &str) -> Result<usize> {
        count(self.get::<i32>(name)?.unwrap_or(1).into())
    }

    /// Vertical, then horizontal.
    pub fn dilation(&self) -> Result<[usize; 2]> {
        Ok([
            self.factor("dilation_h_factor")?,
            self.factor("dilation_w_factor")?,
        ])
    }
}
