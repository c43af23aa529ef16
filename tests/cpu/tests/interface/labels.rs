//! The class labels of a classifier.

nnbake::include_model!(mod pets = "../../fixtures/ports/string_labels.onnx");

#[test]
fn strings_are_indices_into_a_constant_and_a_zip_map_is_its_scores() {
    let rows = [0.0, 2.0, 1.0, 3.0, 1.0, 4.0];
    let mut model = pets::Model::new();
    let outputs = model.run(&rows).unwrap();
    assert_eq!(
        outputs
            .label
            .map(|index| pets::labels::LABEL[index as usize]),
        ["a \"dog\"\n", "élan */"]
    );
    assert_eq!(
        outputs.size.map(|index| pets::labels::SIZE[index as usize]),
        ["S", "M"]
    );
    assert_eq!(outputs.scores, &rows);
    assert_eq!(pets::labels::SCORES, &[5, -1, 7]);
}
