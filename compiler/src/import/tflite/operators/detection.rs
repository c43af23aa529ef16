//! `TFLite_Detection_PostProcess`: decodes boxes from their anchors, and keeps the best that do not
//! overlap.

use crate::compose::{Composer, StridedAxis, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::extension::{Constant, Setting};
use crate::import::numbers::count;
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::{Contents, flexbuffer};
use crate::ir::BinaryOp::{Add, Less, LessEqual, Max};
use crate::ir::ElementType::{F32, I32};
use crate::ir::UnaryOp::{Exp, ToFloat};
use crate::ir::{Expr, Op, TensorType, Value};
use crate::{Error, Result};

/// The operator's custom options.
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

    fn read(bytes: &[u8]) -> Result<Self> {
        let settings = flexbuffer::settings(bytes)?;
        for (name, _) in &settings {
            // The converter leaves notes of its own, whose names start with an underscore.
            ensure_supported!(
                name.starts_with('_') || Self::KNOWN.contains(&name.as_str()),
                "it sets the option `{name}`, which nnbake does not know"
            );
        }
        Ok(Self(settings))
    }

    fn number(&self, name: &str, default: Option<f32>) -> Result<f32> {
        let number = match self.0.iter().find(|(key, _)| key == name) {
            None => default,
            Some(&(_, Constant::Bool(value))) => Some(value.into()),
            Some(&(_, Constant::Int(value))) => Some(value as f32),
            Some(&(_, Constant::Float(value))) => Some(value as f32),
            Some(_) => None,
        };
        number.ok_or_else(|| Error::new(format!("its option `{name}` is missing, or no number")))
    }

    fn count(&self, name: &str, default: Option<f32>) -> Result<usize> {
        let count = count(self.number(name, default)? as i64)?;
        ensure!(count > 0, "its option `{name}` is 0");
        Ok(count)
    }
}

/// What both kinds of non-maximum suppression start from.
struct Candidates {
    /// `[boxes, 4]`
    boxes: Value,
    /// `[boxes, classes]`, still quantized
    scores: Value,
    max_detections: usize,
    classes_per_box: usize,
}

/// Each is `[detections, classes of each]`, or broadcasts to that.
struct Detections {
    /// The index of the box, or -1 for no detection.
    kept: Value,
    labels: Value,
    scores: Value,
}

pub(super) fn post_process(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let settings = Settings::read(cx.operator.custom_options)?;
    let encodings = cx.input_value(0)?;
    let (scores, scores_type) = cx.input(1)?;
    let anchors = cx.input_value(2)?;
    let boxes = decode(cx, encodings, anchors, &settings)?;
    let classes = settings.count("num_classes", None)?;
    let max_detections = settings.count("max_detections", None)?;
    let [batch, rows, columns] = scores_type.dimensions()?;
    ensure!(
        batch == 1 && rows == cx.shape(boxes)[0] && (classes..=classes + 1).contains(&columns),
        "the scores {scores_type} do not match its boxes and its {classes} classes"
    );
    // Any extra class is the background, and comes first.
    let axes = [
        StridedAxis::new(rows, columns as isize),
        StridedAxis::new(classes, 1),
    ];
    let scores = cx.strided(scores, columns - classes, &axes)?;
    let classes_per_box = settings.count("max_classes_per_detection", None)?;
    let is_regular = settings.number("use_regular_nms", Some(0.0))? != 0.0;
    ensure_supported!(
        classes_per_box <= classes,
        "it asks for {classes_per_box} of {classes} classes for each box"
    );

    let candidates = Candidates {
        boxes,
        scores,
        max_detections,
        classes_per_box,
    };
    let detections = if is_regular {
        regular_nms(cx, &candidates, &settings)?
    } else {
        fast_nms(cx, &candidates, &settings)?
    };
    let outputs = outputs(cx, &candidates, &detections)?;
    Ok(outputs.map(Contents::Value).into())
}

/// Suppresses within each class, and then takes the best of all classes.
fn regular_nms(
    composer: &mut Composer,
    candidates: &Candidates,
    settings: &Settings,
) -> Result<Detections> {
    let [boxes, classes] = composer.ty(candidates.scores).dimensions()?;
    let per_class = settings
        .count("detections_per_class", Some(100.0))?
        .min(boxes);
    let scores = composer.transpose(candidates.scores, &[1, 0])?;
    let scores = composer.dequantized(scores)?;
    let kept = suppress(composer, candidates.boxes, scores, per_class, settings)?;
    let score = x(1).with(Less, 0).select(f32::MIN, Expr::pick(0, 1, x(1)));
    let scores = composer.map_f32(&[scores, kept], score)?;

    let total = classes * per_class;
    let kept = composer.reshape(kept, [total])?;
    let scores = composer.reshape(scores, [total])?;
    let best = composer.top_k(scores, candidates.max_detections.min(total))?;
    let kept = composer.pick_from_rows(kept, best)?;
    let labels = composer.map_i32(&[best], x(0) / per_class as i32)?;
    let scores = composer.pick_from_rows(scores, best)?;

    let slots = candidates.max_detections * candidates.classes_per_box;
    let mut padded_column = |value| {
        let ty = composer.ty(value);
        let none = composer.filled(TensorType::new(ty.element, []), -1)?;
        let padded = composer.pad(value, &[[0, slots - ty.shape[0]]], none)?;
        composer.reshape(padded, [slots, 1])
    };
    Ok(Detections {
        kept: padded_column(kept)?,
        labels: padded_column(labels)?,
        scores: padded_column(scores)?,
    })
}

/// Suppresses by each box's best score, and then takes the best classes of each box that is left.
fn fast_nms(
    composer: &mut Composer,
    candidates: &Candidates,
    settings: &Settings,
) -> Result<Detections> {
    let ty = composer.ty(candidates.scores);
    let [boxes, _] = ty.dimensions()?;
    let dequantized = |composer: &mut Composer, scores| {
        let scores = composer.with_quantization(scores, ty.quantization.clone())?;
        composer.dequantized(scores)
    };
    let best = composer.reduce_rows(candidates.scores, Max)?;
    let best = dequantized(composer, best)?;
    let best = composer.reshape(best, [1, boxes])?;
    let count = candidates.max_detections;
    let kept = suppress(composer, candidates.boxes, best, count, settings)?;
    let kept = composer.reshape(kept, [count])?;
    let scores = composer.gather(candidates.scores, 0, kept, 0)?;
    let scores = dequantized(composer, scores)?;
    let labels = composer.top_k(scores, candidates.classes_per_box)?;
    Ok(Detections {
        kept: composer.reshape(kept, [count, 1])?,
        labels,
        scores: composer.pick_from_rows(scores, labels)?,
    })
}

/// The boxes, the labels, the scores and the number of detections. Unused slots are 0.
fn outputs(
    composer: &mut Composer,
    candidates: &Candidates,
    detections: &Detections,
) -> Result<[Value; 4]> {
    let Detections {
        kept,
        labels,
        scores,
    } = *detections;
    let slots = candidates.max_detections * candidates.classes_per_box;
    let if_kept = |value: Expr| x(0).with(Less, 0).select(0.0, value);

    let box_indices = composer.broadcast_to(kept, composer.shape(labels))?;
    let box_indices = composer.reshape(box_indices, [1, slots, 1])?;
    let corner = if_kept(Expr::pick(1, 0, x(0)));
    let boxes = composer.map_f32(&[box_indices, candidates.boxes], corner)?;
    let labels = composer.map_f32(&[kept, labels], if_kept(x(1).apply(ToFloat)))?;
    let labels = composer.reshape(labels, [1, slots])?;
    let scores = composer.map_f32(&[kept, scores], if_kept(x(1)))?;
    let scores = composer.reshape(scores, [1, slots])?;
    let ones = composer.map_f32(&[kept], if_kept(1.0.into()))?;
    let count = composer.reduce(ones, &[0], Add)?;
    Ok([boxes, labels, scores, composer.reshape(count, [1])?])
}

/// From a center and a size, each relative to an anchor, to two corners.
fn decode(
    composer: &mut Composer,
    encodings: Value,
    anchors: Value,
    settings: &Settings,
) -> Result<Value> {
    let encodings_type = composer.ty(encodings);
    let anchors_type = composer.ty(anchors);
    let [batch, rows, columns] = encodings_type.dimensions()?;
    ensure!(
        batch == 1 && columns >= 4 && anchors_type.shape == [rows, 4],
        "{encodings_type} and {anchors_type} are no boxes and anchors"
    );
    // Each row starts with y, x, height and width. Every operand is a pair, for both axes.
    let mut operands = Vec::new();
    for (value, row_len) in [(encodings, columns), (anchors, 4)] {
        let real = composer.dequantized(value)?;
        let axes = [
            StridedAxis::new(rows, row_len as isize),
            StridedAxis::new(2, 1),
        ];
        for start in [0, 2] {
            operands.push(composer.view(real, start, &axes, [rows, 1, 2])?);
        }
    }
    for [vertical, horizontal] in [["y_scale", "x_scale"], ["h_scale", "w_scale"]] {
        let scales = [
            settings.number(vertical, None)?,
            settings.number(horizontal, None)?,
        ];
        operands.push(composer.constant(F32, &[2], &scales)?);
    }
    operands.push(composer.constant(F32, &[2, 1], &[-0.5_f32, 0.5])?);
    let [
        offset,
        log_size,
        anchor_center,
        anchor_size,
        offset_scale,
        size_scale,
        side,
    ] = placeholders();
    let center = offset / offset_scale * anchor_size.clone() + anchor_center;
    let size = (log_size / size_scale).apply(Exp) * anchor_size;
    let corners = composer.map_f32(&operands, center + size * side)?;
    composer.reshape(corners, [rows, 4])
}

/// For each row of scores, the boxes that are kept, best first and then -1.
fn suppress(
    composer: &mut Composer,
    boxes: Value,
    scores: Value,
    max_kept: usize,
    settings: &Settings,
) -> Result<Value> {
    let [rows, count] = composer.ty(scores).dimensions()?;
    let order = composer.top_k(scores, count)?;
    let threshold = Expr::from(settings.number("nms_score_threshold", None)?);
    let candidates = composer.map_i32(
        &[scores, order],
        threshold
            .with(LessEqual, Expr::pick(0, 1, x(1)))
            .select(x(1), -1),
    )?;
    let overlap = settings.number("nms_iou_threshold", None)?;
    composer.add(
        Op::Suppress { overlap },
        &[boxes, candidates],
        TensorType::new(I32, [rows, max_kept]),
    )
}
