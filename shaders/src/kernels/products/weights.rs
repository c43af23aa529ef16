//! Binds a layer's weights, and defines `load_weights`.

use nnbake_compiler::ir::{ElementType, LinearLayer, WeightScaling};

use super::Product;
use super::iteration::{COMPONENTS, signed_offset};
use super::packing::Packing;
use crate::kernels::epilogue::Bias;
use crate::kernels::{NodeLowering, Obstacle};
use crate::shader::ShaderBuilder;
use crate::writer::{Code, emit};

impl<'a> NodeLowering<'a> {
    pub(super) fn define_weights(
        &self,
        shader: &mut ShaderBuilder<'a>,
        layer: &LinearLayer<'a>,
        product: &Product,
    ) -> Result<(), Obstacle> {
        let element = layer.element(layer.weights);
        let scaling = layer.epilogue.weight_scaling.as_ref();
        let Some(data) = self.graph.constant(layer.weights) else {
            if scaling.is_some() {
                return Err("its weights have scales, and arrive at run time".into());
            }
            self.bind(shader, "weights", layer.weights);
            define_unpacked(&mut shader.code, product, element);
            return Ok(());
        };
        let packing = Packing {
            element,
            batches: product.batches.extent(),
            outputs: product.outputs(),
            taps: product.taps(),
            depth: product.depth.extent(),
        };
        packing.bind(shader, "weights", data.bytes());
        match scaling {
            Some(scaling) => define_scaled(shader, scaling),
            None => define_packed(&mut shader.code, product),
        }
        Ok(())
    }
}

/// The bias of a layer of integers, less the input's zero point times the sum of each output's weights.
/// That takes constant weights, and only one batch of them.
pub fn folded_bias<'a>(layer: &LinearLayer<'a>, product: &Product) -> Option<Bias<'a>> {
    let input_zero = product.zero_points?.input;
    let (weights, bias) = layer.parameters().filter(|_| layer.batches() == 1)?;
    let bias = bias.elements::<i32>();
    if input_zero == 0 && bias.iter().all(|&bias| bias == 0) {
        return Some(Bias::Zero);
    }
    let element = layer.element(layer.weights);
    let fold = move || fold_bias(bias, weights.bytes(), element, input_zero);
    Some(Bias::Integers(Box::new(fold)))
}

/// Defines `load_weights`, which runs `statements` and then gives `rows`.
pub fn define_load_weights(code: &mut Code, statements: &str, rows: impl Iterator<Item = String>) {
    let header = "fn load_weights(batch: u32, term: u32, quad: u32) -> Weights";
    code.block(header, |code| {
        code.lines(statements);
        emit!(
            code,
            "return Weights({});",
            Vec::from_iter(rows).join(",\n")
        );
    });
}

fn define_packed(code: &mut Code, product: &Product) {
    let rows = product.iteration.rows();
    let terms = product.terms();
    let first = format!("let first = (batch * {terms} + term) * {rows} * QUADS + quad;");
    let row = |row| format!("weights_quad(first + {row} * QUADS)");
    define_load_weights(code, &first, (0..rows).map(row));
}

/// For `i8` weights of a layer of floats, which are widened as they are loaded.
fn define_scaled(shader: &mut ShaderBuilder<'_>, scaling: &WeightScaling) {
    let pairs = scaling.scales.iter().zip(&scaling.zero_points);
    let numbers = pairs.flat_map(|(&scale, &zero_point)| [scale, zero_point as f32]);
    let bytes = Vec::from_iter(numbers.flat_map(f32::to_le_bytes));
    Packing::matrix(ElementType::F32, scaling.scales.len(), 2).bind(shader, "scaling", bytes);
    let statements = "let words = weights_quad(term * QUADS + quad);
        let scales = scaling_quad(quad);
        let zero_points = scaling_quad(QUADS + quad);";
    let row = |row| format!("(signed_bytes(words, {row}) - zero_points) * scales");
    define_load_weights(&mut shader.code, statements, (0..4).map(row));
}

/// For weights that arrive at run time. Each of the four outputs' are loaded along the depth, as
/// inputs are, and then transposed in registers.
fn define_unpacked(code: &mut Code, product: &Product, element: ElementType) {
    product.define_load(code, "load_along_depth", "weights", element, 0);
    let mut statements = format!(
        "let outputs = {};
        let starts = ((batch * OUTPUTS + outputs) * {} + term / ITERATIONS) * DEPTH;",
        product.outputs().indices(),
        product.taps()
    );
    for (output, component) in COMPONENTS.iter().enumerate() {
        statements += &format!(
            "\nlet w{output} = load_along_depth(starts.{component}, term % ITERATIONS, true);"
        );
    }
    if product.iteration.rows() == 1 {
        let row = "vec4(w0, w1, w2, w3)".to_owned();
        define_load_weights(code, &statements, [row].into_iter());
    } else {
        let row = |c| format!("vec4(w0.{c}, w1.{c}, w2.{c}, w3.{c})");
        define_load_weights(code, &statements, COMPONENTS.into_iter().map(row));
    }
}

fn fold_bias(bias: &[i32], weights: &[u8], element: ElementType, input_zero: i32) -> Vec<u8> {
    let sign_bit = signed_offset(element) as u8;
    let mut folded = Vec::new();
    for (bias, weights) in bias.iter().zip(weights.chunks(weights.len() / bias.len())) {
        let signed = weights
            .iter()
            .map(|&byte| i32::from((byte ^ sign_bit) as i8));
        let sum = signed.fold(0, i32::wrapping_add);
        folded.extend(
            bias.wrapping_sub(sum.wrapping_mul(input_zero))
                .to_le_bytes(),
        );
    }
    folded
}
