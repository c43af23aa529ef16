//! What `inspect` reports.

mod program;

use std::fs;
use std::path::Path;

use nnbake_targets::{CORTEX_M4, Image, Sample, rust_tool};
use nnbake_test_support::skip;
use program::{SCRATCH, fixture, nnbake, nnbake_with, refuses, succeeds};
use tempfile::TempDir;

#[test]
fn inspect_lists_layers_as_a_table_and_as_json() {
    let (here, model) = (Path::new("."), fixture("two_heads/model.tflite"));
    let table = succeeds(here, &["inspect", &model]).stdout;
    assert!(
        table.contains("input  \"features\": f32[1,12]") && table.contains("MACs: 128 "),
        "{table}"
    );

    let json = succeeds(
        here,
        &[
            "inspect",
            &model,
            "--json",
            "--input-shapes",
            "[[2,1],[2,12]]",
        ],
    )
    .stdout;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert!(json["target"].is_string());
    let layers = json["layers"].as_array().unwrap();
    assert_eq!(
        layers
            .iter()
            .map(|layer| layer["macs"].as_u64().unwrap())
            .collect::<Vec<_>>(),
        [192, 0, 64, 0]
    );
    assert!(
        layers
            .iter()
            .all(|layer| layer["device"] == "cpu" && layer["name"].is_string())
    );
}

#[test]
fn inspect_says_when_an_open_dimension_became_1() {
    let (folder, model) = (TempDir::new().unwrap(), fixture("two_heads/model.tflite"));
    let inspect = |options: &[&str]| {
        succeeds(folder.path(), &[&["inspect", &model], options].concat()).stdout
    };
    for options in [&["--html", "page.html"][..], &["--json"], &["--gpu"]] {
        let report = inspect(options);
        assert!(report.contains("is open and became 1"), "{report}");
        assert!(
            report.contains("--input-shapes '[[1, 1], [1, 12]]'"),
            "{report}"
        );
    }
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("input_shapes = [[1, 1], [1, 12]]"), "{page}");
    let json: serde_json::Value = serde_json::from_str(&inspect(&["--json"])).unwrap();
    assert_eq!(
        json["open_dimensions"][1],
        serde_json::json!({ "input": 1, "axis": 0, "name": null })
    );
    assert!(!inspect(&["--input-shapes", "[[1, 1], [1, 12]]"]).contains("is open"));
}

#[test]
fn so_does_an_error_about_the_size_of_an_input() {
    let (folder, model) = (TempDir::new().unwrap(), fixture("two_heads/model.tflite"));
    fs::write(folder.path().join("two.bin"), [0; 8]).unwrap();
    let run = |file| nnbake(folder.path(), &["run", &model, "--input", file, file]).stderr;
    let message = run("two.bin");
    assert!(
        message.contains("found 8\n  help: dimension 0 of input \"offset\" is open"),
        "{message}"
    );
    assert!(
        message.contains("--input-shapes '[[1, 1], [1, 12]]'"),
        "{message}"
    );
    assert!(!run("missing.bin").contains("is open"));
}

#[test]
fn optimizing_for_size_shrinks_the_weights() {
    let [fast, small] = ["speed", "size"].map(|goal| {
        let arguments = [
            "inspect",
            &fixture("residual_f32/model.tflite"),
            "--json",
            "--optimize",
            goal,
        ];
        let json: serde_json::Value =
            serde_json::from_str(&succeeds(Path::new("."), &arguments).stdout).unwrap();
        json["weight_bytes"].as_u64().unwrap()
    });
    assert!(small < fast, "{small} is not below {fast}");
}

#[test]
#[ignore = "slow: an optimized build of the runtime"]
fn flash_with_the_code_is_within_a_tenth_of_a_firmware_image() {
    if let Some(why) = CORTEX_M4.missing() {
        return skip(why);
    }
    let model = fixture("residual_int8/model.tflite");
    let inspect = |options: &[&str]| {
        let output = rust_tool(env!("CARGO_BIN_EXE_nnbake"))
            .args(["inspect", &model, "--target", CORTEX_M4.triple])
            .args(options)
            .env("NNBAKE_CACHE", Path::new(SCRATCH).join("cache"))
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let json: serde_json::Value = serde_json::from_str(&inspect(&["--json"])).unwrap();
    assert!(json["flash_note"].is_null(), "{}", json["flash_note"]);
    let reported = json["flash_bytes"].as_u64().unwrap() as usize;
    let samples = [Sample::recorded(Path::new(&model))];
    let linked = Image::build(&CORTEX_M4, "inspected", &samples).flash_bytes();
    assert!(
        reported.abs_diff(linked) < linked / 10,
        "{reported} for {linked}"
    );

    assert!(inspect(&[]).contains("bytes with the code, of which"));
    assert!(inspect(&["--no-build"]).contains("bytes of weights, without the code"));
}

#[test]
fn inspect_says_why_flash_leaves_out_the_code() {
    let model = fixture("digits/model.tflite");
    for (triple, variables, reason) in [
        ("thumbv7em-own-none", &[][..], "rustc has no target"),
        (
            "thumbv7em-none-eabihf",
            &[("RUSTC", "no-such-rustc")],
            "cannot start rustc",
        ),
    ] {
        let arguments = ["inspect", &model, "--target", triple];
        let outcome = nnbake_with(Path::new("."), &arguments, variables);
        let table = outcome.stdout;
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        assert!(
            table.contains(&format!("note: the flash leaves out the code: {reason}")),
            "{table}"
        );
        assert!(
            table.contains("bytes of weights, without the code"),
            "{table}"
        );
    }
}

#[test]
fn the_page_has_every_layer_and_keeps_names_as_text() {
    let folder = TempDir::new().unwrap();
    let model = r#"nnb 1
        %x: f32[4] = input name="<script>"
        %y: f32[4] = softmax %x name="\"><script>"
        output %y name="</svg><script>""#;
    fs::write(folder.path().join("a&b.nnb"), model).unwrap();
    succeeds(
        folder.path(),
        &["inspect", "a&b.nnb", "--html", "page.html"],
    );
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(
        !page.contains("<script") && page.contains("title=\"&quot;&gt;&lt;script&gt;\""),
        "{page}"
    );
    assert!(
        page.contains("<h1>a&amp;b.nnb</h1>") && page.contains("<td>softmax_f32"),
        "{page}"
    );
    assert_eq!(page.matches("<rect").count(), 2);
    refuses(
        folder.path(),
        &["inspect", "a&b.nnb", "--html", "a&b.nnb"],
        "is no .html file",
    );
}
