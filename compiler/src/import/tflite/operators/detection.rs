//! `TFLite_Detection_PostProcess`: decodes boxes from their anchors, and keeps the best that do not overlap.

use crate::compose::{Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::extension::{Constant, Setting};
use crate::import::numbers::count;
use crate::import::tflite::layer::Layer;
use crate::import::tflite::{Held, flexbuffer};
use crate::ir::BinaryOp::{Add, Less, LessEqual, Max};
use crate::ir::ElementType::{F32, I32};
use crate::ir::UnaryOp::{Exp, ToFloat};
use crate::ir::{Expr, Op, TensorType, Value};
use crate::{Error, Result};

struct Settings(Vec<Setting>);

impl Settings {
    const KNOWN: [&str; 11] = [
        "detections_per_class",
        "h_scale",
        "max_classes_per_detection",
        "max_detections",
        "nms_iou_threshold",
        "nms_score_threshold",
        "num_classes",
        "use_regular_nms",
        "w_scale",
        "x_scale",
        "y_scale",
    ];

    fn number(&self, name: &str, default: Option<f32>) -> Result<f32> {
        let found = self
            .0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| match *value {
                Constant::Bool(value) => Some(value.into()),
                Constant::Int(value) => Some(value as f32),
                Constant::Float(value) => Some(value as f32),
                _ => None,
            });
        found
            .unwrap_or(default)
            .ok_or_else(|| Error::new(format!("its option `{name}` is missing, or no number")))
    }

    fn count(&self, name: &str, default: Option<f32>) -> Result<usize> {
        let count = count(self.number(name, default)? as i64)?;
        ensure!(count > 0, "its option `{name}` is 0");
        Ok(count)
    }
}

pub(super) fn post_process(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let settings = Settings(flexbuffer::settings(layer.operator.custom_options)?);
    // The converter leaves notes of its own, whose names start so.
    for (name, _) in settings.0.iter().filter(|(name, _)| !name.starts_with('_')) {
        ensure_supported!(
            Settings::KNOWN.contains(&name.as_str()),
            "it sets the option `{name}`, which nnbake does not know"
        );
    }
    let [encodings, scores, anchors] = [layer.input(0)?.0, layer.input(1)?.0, layer.input(2)?.0];
    let boxes = decode(layer, encodings, anchors, &settings)?;
    let (classes, most) = (
        settings.count("num_classes", None)?,
        settings.count("max_detections", None)?,
    );
    let [batch, rows, listed] = layer.ty(scores).dimensions()?;
    let fits =
        [batch, rows] == [1, layer.shape(boxes)[0]] && (classes..=classes + 1).contains(&listed);
    ensure!(
        fits,
        "the scores {} do not match its boxes and its {classes} classes",
        layer.ty(scores)
    );
    // Any extra class is the background, and comes first.
    let scores = layer.view(
        scores,
        listed - classes,
        &[(rows, listed as isize), (classes, 1)],
        [rows, classes],
    )?;
    let (per_box, is_regular) = (
        settings.count("max_classes_per_detection", None)?,
        settings.number("use_regular_nms", Some(0.0))? != 0.0,
    );
    ensure_supported!(
        per_box <= classes,
        "it asks for {per_box} of {classes} classes for each box"
    );

    // Each is `[detections, classes of each]`. A box of -1 is no detection.
    let [kept, labels, confidences] = if is_regular {
        let each = settings
            .count("detections_per_class", Some(100.0))?
            .min(rows);
        let scores = layer
            .transpose(scores, &[1, 0])
            .and_then(|scores| layer.dequantized(scores))?;
        let kept = suppress(layer, boxes, scores, each, &settings)?;
        let own = layer.floats(
            &[scores, kept],
            x(1).with(Less, 0).select(f32::MIN, Expr::pick(0, 1, x(1))),
        )?;
        let [kept, own] = [
            layer.reshape(kept, [classes * each])?,
            layer.reshape(own, [classes * each])?,
        ];
        let best = layer.top_k(own, most.min(classes * each))?;
        let found = [
            layer.pick_from_rows(kept, best)?,
            layer.ints(&[best], x(0) / each as i32)?,
            layer.pick_from_rows(own, best)?,
        ];
        let mut column = |value| {
            let ty = layer.ty(value);
            let (none, missing) = (
                layer.filled(TensorType::new(ty.element, []), -1)?,
                most * per_box - ty.shape[0],
            );
            let padded = layer.pad(value, &[[0, missing]], none)?;
            layer.reshape(padded, [most * per_box, 1])
        };
        [column(found[0])?, column(found[1])?, column(found[2])?]
    } else {
        let (quantization, best) = (
            layer.ty(scores).quantization,
            layer.reduce_rows(scores, Max)?,
        );
        let real = |layer: &mut Layer<'_, '_>, value| {
            layer
                .quantized(value, quantization.clone())
                .and_then(|it| layer.dequantized(it))
        };
        let best = real(layer, best).and_then(|best| layer.reshape(best, [1, rows]))?;
        let kept = suppress(layer, boxes, best, most, &settings)
            .and_then(|kept| layer.reshape(kept, [most]))?;
        let own = layer
            .gather(scores, 0, kept, 0)
            .and_then(|own| real(layer, own))?;
        let labels = layer.top_k(own, per_box)?;
        [
            layer.reshape(kept, [most, 1])?,
            labels,
            layer.pick_from_rows(own, labels)?,
        ]
    };

    let (slots, if_kept) = (most * per_box, |value: Expr| {
        x(0).with(Less, 0).select(0.0, value)
    });
    let shape = layer.shape(labels);
    let each = layer
        .broadcast_to(kept, &shape)
        .and_then(|each| layer.reshape(each, [1, slots, 1]))?;
    let corners = layer.floats(&[each, boxes], if_kept(Expr::pick(1, 0, x(0))))?;
    let labels = layer
        .floats(&[kept, labels], if_kept(x(1).apply(ToFloat)))
        .and_then(|it| layer.reshape(it, [1, slots]))?;
    let confidences = layer
        .floats(&[kept, confidences], if_kept(x(1)))
        .and_then(|it| layer.reshape(it, [1, slots]))?;
    let count = layer
        .floats(&[kept], if_kept(1.0.into()))
        .and_then(|ones| layer.reduce(ones, &[0], Add))?;
    Ok([corners, labels, confidences, layer.reshape(count, [1])?]
        .map(Held::Value)
        .into())
}

/// From a centre and a size, each relative to an anchor, to two corners.
fn decode(
    composer: &mut Composer,
    encodings: Value,
    anchors: Value,
    settings: &Settings,
) -> Result<Value> {
    let ([batch, rows, listed], anchored) =
        (composer.ty(encodings).dimensions()?, composer.ty(anchors));
    ensure!(
        batch == 1 && listed >= 4 && anchored.shape == [rows, 4],
        "{} and {anchored} are no boxes and anchors",
        composer.ty(encodings)
    );
    let mut operands = Vec::new();
    for (value, pitch) in [(encodings, listed as isize), (anchors, 4)] {
        let real = composer.dequantized(value)?;
        for start in [0, 2] {
            operands.push(composer.view(real, start, &[(rows, pitch), (2, 1)], [rows, 1, 2])?);
        }
    }
    for names in [["y_scale", "x_scale"], ["h_scale", "w_scale"]] {
        operands.push(composer.constant(
            F32,
            &[2],
            &[
                settings.number(names[0], None)?,
                settings.number(names[1], None)?,
            ],
        )?);
    }
    operands.push(composer.constant(F32, &[2, 1], &[-0.5_f32, 0.5])?);
    let corners = composer.floats(
        &operands,
        x(0) / x(4) * x(3) + x(2) + (x(1) / x(5)).apply(Exp) * x(3) * x(6),
    )?;
    composer.reshape(corners, [rows, 4])
}

/// For each row of scores, the boxes that are kept, best first and then -1.
fn suppress(
    composer: &mut Composer,
    boxes: Value,
    scores: Value,
    most: usize,
    settings: &Settings,
) -> Result<Value> {
    let [rows, count] = composer.ty(scores).dimensions()?;
    let (order, least) = (
        composer.top_k(scores, count)?,
        Expr::from(settings.number("nms_score_threshold", None)?),
    );
    let candidates = composer.ints(
        &[scores, order],
        least
            .with(LessEqual, Expr::pick(0, 1, x(1)))
            .select(x(1), -1),
    )?;
    let overlap = settings.number("nms_iou_threshold", None)?;
    composer.add(
        Op::Suppress { overlap },
        &[boxes, candidates],
        TensorType::new(I32, [rows, most]),
    )
}
