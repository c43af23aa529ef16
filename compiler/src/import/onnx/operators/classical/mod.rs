//! The domain `ai.onnx.ml`, in which scikit-learn, XGBoost and LightGBM are exported. Where its
//! standard is vague, ONNX Runtime defines it.

mod attributes;
mod categories;
mod coupling;
mod ensembles;
mod features;
mod linear;
mod scores;
pub(in crate::import::onnx) mod strings;
mod svm;
#[cfg(test)]
mod tests;
mod tree_nodes;

use super::ImportNode::{Any, One};
use super::{ANY, FLOAT, NUMBERS, NodeRule, REAL, WIDE, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("ai.onnx.ml::ArrayFeatureExtractor", ANY, One(features::array_feature_extractor)),
    rule("ai.onnx.ml::Binarizer", WIDE, One(features::binarizer)),
    rule("ai.onnx.ml::CategoryMapper", "i64", One(categories::category_mapper)),
    rule("ai.onnx.ml::FeatureVectorizer", WIDE, One(features::feature_vectorizer)),
    rule("ai.onnx.ml::Imputer", WIDE, One(features::imputer)),
    rule("ai.onnx.ml::LabelEncoder", NUMBERS, One(categories::label_encoder)),
    rule("ai.onnx.ml::LinearClassifier", WIDE, Any(linear::classifier)),
    rule("ai.onnx.ml::LinearRegressor", WIDE, One(linear::regressor)),
    rule("ai.onnx.ml::Normalizer", WIDE, One(features::normalizer)),
    rule("ai.onnx.ml::OneHotEncoder", WIDE, One(categories::one_hot_encoder)),
    rule("ai.onnx.ml::SVMClassifier", WIDE, Any(svm::classifier)),
    rule("ai.onnx.ml::SVMRegressor", WIDE, One(svm::regressor)),
    rule("ai.onnx.ml::Scaler", WIDE, One(features::scaler)),
    rule("ai.onnx.ml::TreeEnsemble", REAL, One(ensembles::ensemble)),
    rule("ai.onnx.ml::TreeEnsembleClassifier", WIDE, Any(ensembles::classifier)),
    rule("ai.onnx.ml::TreeEnsembleRegressor", WIDE, One(ensembles::regressor)),
    rule("ai.onnx.ml::ZipMap", FLOAT, One(scores::zip_map)),
];
