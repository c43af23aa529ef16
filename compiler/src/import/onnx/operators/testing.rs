//! Builds models of one node, for the tests of each kind of operator.

use crate::extension::Extensions;
use crate::import::onnx::schema::{
    AttributeProto, DimensionProto, GraphProto, ModelProto, NodeProto, OpsetProto, ShapeProto,
    TensorProto, TensorTypeProto, TypeProto, ValueInfoProto,
};
use crate::import::onnx::{DataType, import};
use crate::ir::Graph;
use crate::{Options, Result, eval};

/// A model of one node.
pub struct Single(GraphProto);

/// `code` starts with its domain and `::`, unless that is the standard one.
pub fn node(code: &str) -> Single {
    let (domain, operator) = code.split_once("::").unwrap_or(("", code));
    Single(GraphProto {
        nodes: vec![NodeProto {
            domain: domain.to_owned(),
            operator: operator.to_owned(),
            ..NodeProto::default()
        }],
        ..GraphProto::default()
    })
    .output()
}

impl Single {
    pub fn output(mut self) -> Self {
        let name = format!("y{}", self.0.outputs.len());
        self.0.nodes[0].outputs.push(name.clone());
        self.0.outputs.push(ValueInfoProto { name, ty: None });
        self
    }

    fn next_operand(&mut self) -> String {
        let operands = &mut self.0.nodes[0].inputs;
        let name = format!("x{}", operands.len());
        operands.push(name.clone());
        name
    }

    pub fn left_out(mut self) -> Self {
        self.0.nodes[0].inputs.push(String::new());
        self
    }

    pub fn input(mut self, dtype: DataType, shape: &[i64]) -> Self {
        let dimensions = shape.iter().map(|&extent| DimensionProto {
            extent: Some(extent),
            name: String::new(),
        });
        let tensor = Some(TensorTypeProto {
            dtype: dtype.0,
            shape: Some(ShapeProto {
                dimensions: dimensions.collect(),
            }),
        });
        let name = self.next_operand();
        let ty = Some(TypeProto { tensor });
        self.0.inputs.push(ValueInfoProto { name, ty });
        self
    }

    pub fn floats(self, shape: &[i64]) -> Self {
        self.input(DataType::F32, shape)
    }

    pub fn constant(mut self, longs: &[i64]) -> Self {
        let name = self.next_operand();
        self.0.initializers.push(TensorProto {
            name,
            dtype: DataType::I64.0,
            shape: vec![longs.len() as i64],
            longs: longs.to_vec(),
            ..TensorProto::default()
        });
        self
    }

    pub fn attribute(
        mut self,
        name: &str,
        ty: i32,
        fill: impl FnOnce(&mut AttributeProto),
    ) -> Self {
        let mut attribute = AttributeProto {
            name: name.to_owned(),
            ty,
            ..AttributeProto::default()
        };
        fill(&mut attribute);
        self.0.nodes[0].attributes.push(attribute);
        self
    }

    pub fn int(self, name: &str, int: i64) -> Self {
        self.attribute(name, AttributeProto::INT, |own| own.int = int)
    }

    pub fn ints(self, name: &str, ints: &[i64]) -> Self {
        self.attribute(name, AttributeProto::INTS, |own| own.ints = ints.to_vec())
    }

    pub fn text(self, name: &str, text: &str) -> Self {
        self.attribute(name, AttributeProto::TEXT, |own| own.text = text.into())
    }

    pub fn import(self) -> Result<Graph> {
        let model = ModelProto {
            graph: Some(self.0),
            opsets: vec![OpsetProto {
                domain: String::new(),
                version: 29,
            }],
            functions: Vec::new(),
        };
        import(
            &model,
            &[],
            None,
            &Extensions::load(&[])?,
            &Options::default(),
        )
    }

    pub fn run(self, inputs: &[&[u8]]) -> Result<Vec<Vec<f32>>> {
        let outputs = eval::evaluate(&self.import()?, inputs)?;
        Ok(outputs
            .iter()
            .map(|data| data.elements().to_vec())
            .collect())
    }
}

pub fn bytes(floats: &[f32]) -> &[u8] {
    bytemuck::cast_slice(floats)
}

#[track_caller]
pub fn assert_refuses(model: Single, reason: &str) {
    let message = model.import().map(|_| ()).unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}
