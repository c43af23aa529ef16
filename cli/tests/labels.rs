//! How the program shows a classifier's labels.

#[allow(dead_code)]
mod program;

use std::fs;

use program::{fixture, succeeds};
use tempfile::TempDir;

#[test]
fn inspect_and_run_show_the_labels_of_a_model_and_of_its_text() {
    let folder = TempDir::new().unwrap();
    let here = folder.path();
    let rows = [0.0_f32, 2.0, 1.0, 3.0, 1.0, 4.0].map(f32::to_le_bytes);
    fs::write(here.join("rows.bin"), rows.as_flattened()).unwrap();
    let model = fixture("../ports/string_labels.onnx");
    succeeds(here, &["compile", &model, "--emit=ir", "--out=text"]);

    for model in [&model, "text/string_labels.nnb"] {
        let table = succeeds(here, &["inspect", model]).stdout;
        assert!(
            table.contains(r#"labels "size": ["S", "M", "L"]"#),
            "{table}"
        );
        let json = succeeds(here, &["inspect", model, "--json"]).stdout;
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["outputs"][0]["labels"][2], "élan */");

        let arguments = ["run", model, "--device=reference", "--input=rows.bin"];
        let printed = succeeds(here, &arguments).stdout;
        assert!(
            printed.contains(r#"labels: ["a \"dog\"\n", "élan */"]"#),
            "{printed}"
        );
        assert!(printed.contains("columns: [5, -1, 7]"), "{printed}");
    }
}
