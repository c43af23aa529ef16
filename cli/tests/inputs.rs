//! The files that `run` reads and writes.

mod program;

use std::fs;

use image::{ImageBuffer, Luma, Rgb, Rgba};
use program::{fixture, nnbake, refuses, succeeds};
use tempfile::TempDir;

/// Writes `input.npy` in NumPy's format 1.0.
fn npy(folder: &TempDir, descr: &str, fortran: &str, shape: &str, data: &[u8]) {
    let header = format!(
        "{:117}\n",
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}")
    );

    fs::write(
        folder.path().join("input.npy"),
        [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat(),
    )
    .unwrap();
}

#[test]
fn npy_in_any_layout_equals_the_raw_bytes() {
    let (folder, model) = (
        TempDir::new().unwrap(),
        fixture("runtime_weights/model.tflite"),
    );
    let (raw, second) = (
        fixture("runtime_weights/case0.in0.bin"),
        fixture("runtime_weights/case0.in1.bin"),
    );
    let arguments = |first| {
        [
            "run",
            &model,
            "--device",
            "reference",
            "--input",
            first,
            &second,
        ]
    };
    let expected = succeeds(folder.path(), &arguments(&raw)).stdout;

    let bytes = fs::read(&raw).unwrap();
    let words = bytes.as_chunks::<4>().0;
    let big_endian: Vec<_> = words
        .iter()
        .flat_map(|word| word.iter().rev().copied())
        .collect();
    let by_column: Vec<_> = (0..24)
        .flat_map(|index| words[index % 4 * 6 + index / 4])
        .collect();
    let doubles: Vec<_> = words
        .iter()
        .flat_map(|&word| f64::from(f32::from_le_bytes(word)).to_le_bytes())
        .collect();
    for (descr, fortran, shape, data) in [
        ("<f8", "False", "(4, 6)", &doubles),
        ("<f4", "False", "(4, 6)", &bytes),
        ("<f4", "False", "(24,)", &bytes),
        (">f4", "False", "(1, 4, 6)", &big_endian),
        ("<f4", "True", "(4, 6)", &by_column),
    ] {
        npy(&folder, descr, fortran, shape, data);
        assert_eq!(
            succeeds(folder.path(), &arguments("input.npy")).stdout,
            expected,
            "{descr} {fortran} {shape}"
        );
    }
    for (descr, shape, data, message) in [
        (
            "<i8",
            "(4, 6)",
            &[0; 192][..],
            "expected the dtype float32, found int64\n  help: convert it with `.astype(",
        ),
        ("<f4", "(4294967296, 4294967296, 4)", &bytes, "no .npy file"),
        ("<f4", "(0, 4294967296, 4294967296)", &bytes, "no .npy file"),
        (
            "<f4",
            &("[".repeat(30) + &"]".repeat(30)),
            &bytes,
            "no .npy file",
        ),
        (
            "<f4",
            "(6, 4)",
            &bytes,
            "expected f32[4,6], found the shape [6, 4]",
        ),
        ("<f4", "(4, 6)", &bytes[..90], "truncated"),
    ] {
        npy(&folder, descr, "False", shape, data);
        refuses(folder.path(), &arguments("input.npy"), message);
    }
}

/// A folder with `echo.nnb`, which gives back its input, and the arguments that run it on a file.
fn echo<'a>(ty: &str, file: &'a str) -> (TempDir, Vec<&'a str>) {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("echo.nnb"),
        format!("nnb 1\n%x: {ty} = input\noutput %x"),
    )
    .unwrap();
    (
        folder,
        vec!["run", "echo.nnb", "--device", "reference", "--input", file],
    )
}

fn values(folder: &TempDir, arguments: &[&str]) -> String {
    succeeds(folder.path(), arguments)
        .stdout
        .lines()
        .nth(1)
        .unwrap()
        .replace("  values: ", "")
}

#[test]
fn a_file_of_another_kind_is_named() {
    let (folder, arguments) = echo("f32[2,3]", "input");
    for (bytes, message) in [
        (&b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"[..], "no .npy file"),
        (b"PK\x03\x04", "found 4, which start like a .npz"),
        (b"RIFF\0\0\0\0WEBPVP8 ", "start like a .webp picture"),
    ] {
        fs::write(folder.path().join("input"), bytes).unwrap();
        refuses(folder.path(), &arguments, message);
    }
}

#[test]
fn text_is_never_taken_for_raw_bytes() {
    // As long as two floats, and as eight bytes.
    let text = "0.5,1.5\n";
    for (ty, file, help) in [
        (
            "f32[2]",
            "in.csv",
            r#"numpy.loadtxt(FILE, "float32", delimiter=",")"#,
        ),
        ("f32[2]", "in.TXT", r#"numpy.loadtxt(FILE, "float32")"#),
        ("i32[2]", "in.Json", r#"json.load(open(FILE)), "int32")"#),
        (
            "i8[8] q(0.5, 0)",
            "in.tsv",
            r#"with "int8" if they are quantized already"#,
        ),
        ("f32[3]", "in.dat", "found 8, which look like text"),
    ] {
        let (folder, arguments) = echo(ty, file);
        fs::write(folder.path().join(file), text).unwrap();
        refuses(folder.path(), &arguments, help);
    }
    let (folder, arguments) = echo("u8[8]", "in.bin");
    fs::write(folder.path().join("in.bin"), text).unwrap();
    assert_eq!(
        values(&folder, &arguments),
        format!("{:?}", text.as_bytes())
    );
}

#[test]
fn outputs_are_written_all_or_not_at_all() {
    let (folder, arguments) = echo("u8[1]", "in.bin");
    let path = |name| folder.path().join(name);
    let model = "nnb 1\n%x: u8[1] = input\n%y: u8[1] = map %x { x0 + 1 }\noutput %x\noutput %y";
    fs::write(path("echo.nnb"), model).unwrap();
    fs::write(path("in.bin"), [7]).unwrap();
    fs::create_dir_all(path("out/output1.bin")).unwrap();
    fs::write(path("out/output0.bin"), "earlier").unwrap();
    let arguments = [&arguments[..], &["--out", "out"]].concat();
    refuses(
        folder.path(),
        &arguments,
        "output1.bin exists, and is no file",
    );
    assert_eq!(fs::read(path("out/output0.bin")).unwrap(), b"earlier");

    fs::remove_dir(path("out/output1.bin")).unwrap();
    succeeds(folder.path(), &arguments);
    assert_eq!(
        ["out/output0.bin", "out/output1.bin"].map(|name| fs::read(path(name)).unwrap()),
        [[7], [8]]
    );
    assert_eq!(fs::read_dir(path("out")).unwrap().count(), 2);
}

#[cfg(unix)]
#[test]
fn a_write_that_runs_out_of_room_leaves_the_earlier_file() {
    let (folder, run) = echo("u8[100000]", "in.bin");
    fs::write(folder.path().join("in.bin"), [7; 100_000]).unwrap();
    let run = [&run[..], &["--out", "."]].concat();
    for (arguments, file) in [
        (&run[..], "output0.bin"),
        (&["inspect", "echo.nnb", "--html", "a.html"], "a.html"),
    ] {
        fs::write(folder.path().join(file), "earlier").unwrap();
        let mut shell = std::process::Command::new("sh");
        shell.args([
            "-c",
            r#"trap "" XFSZ; ulimit -f 1; exec "$@""#,
            "sh",
            env!("CARGO_BIN_EXE_nnbake"),
        ]);
        let output = shell
            .args(arguments)
            .current_dir(folder.path())
            .output()
            .unwrap();
        assert!(
            String::from_utf8(output.stderr)
                .unwrap()
                .contains("cannot write"),
            "{file}"
        );
        assert_eq!(fs::read(folder.path().join(file)).unwrap(), b"earlier");
    }
}

#[cfg(unix)]
#[test]
fn an_output_that_is_a_link_stays_one() {
    let (folder, arguments) = echo("u8[1]", "in.bin");
    let path = |name| folder.path().join(name);
    fs::write(path("in.bin"), [7]).unwrap();
    fs::write(path("elsewhere"), "earlier").unwrap();
    std::os::unix::fs::symlink("elsewhere", path("output0.bin")).unwrap();
    succeeds(folder.path(), &[&arguments[..], &["--out", "."]].concat());
    assert_eq!(fs::read(path("elsewhere")).unwrap(), [7]);
}

#[test]
fn floats_are_quantized_and_written_arrays_read_back() {
    let (folder, arguments) = echo("i8[1,3] q(0.5, -3)", "input.npy");
    npy(
        &folder,
        "<f2",
        "False",
        "(3,)",
        bytemuck::cast_slice(&[0x3c00_u16, 0xc000, 0]),
    );
    assert_eq!(values(&folder, &arguments), "[-1, -7, -3]");
    npy(
        &folder,
        "<f4",
        "False",
        "(3,)",
        bytemuck::cast_slice(&[1.0_f32, -0.3, 900.0]),
    );
    assert_eq!(values(&folder, &arguments), "[-1, -4, 127]");

    succeeds(
        folder.path(),
        &[&arguments[..], &["--out", ".", "--npy"]].concat(),
    );
    let written = fs::read(folder.path().join("output0.npy")).unwrap();
    let header = String::from_utf8_lossy(&written);
    assert!(
        header.contains("i1'") && header.contains("(1, 3") && written.ends_with(&[255, 252, 127]),
        "{header}"
    );
    assert_eq!(
        values(&folder, &[&arguments[..5], &["output0.npy"]].concat()),
        "[-1, -4, 127]"
    );
}

#[test]
fn a_picture_follows_the_inputs_layout_and_type() {
    let picture = ImageBuffer::from_fn(2, 1, |x, _| {
        Rgb([[0_u8, 51, 255], [102, 153, 204]][x as usize])
    });
    for (ty, options, expected) in [
        ("u8[1,1,2,3]", &[][..], "[0, 51, 255, 102, 153, 204]"),
        ("i8[1,3,1,2]", &[], "[-128, -26, -77, 25, 127, 76]"),
        ("f32[1,2,3]", &[], "[0.0, 0.2, 1.0, 0.4, 0.6, 0.8]"),
        (
            "i8[1,2,3] q(0.2, 0)",
            &["--pixel-range", "-1", "1"],
            "[-5, -3, 5, -1, 1, 3]",
        ),
    ] {
        let (folder, arguments) = echo(ty, "a picture.PNG");
        picture.save(folder.path().join("a picture.PNG")).unwrap();
        assert_eq!(
            values(&folder, &[&arguments, options].concat()),
            expected,
            "{ty}"
        );
    }
    let (folder, arguments) = echo("u8[2,2]", "grey.jpg");
    ImageBuffer::from_pixel(2, 2, Rgb([128_u8; 3]))
        .save(folder.path().join("grey.jpg"))
        .unwrap();
    assert_eq!(values(&folder, &arguments), "[128, 128, 128, 128]");
}

#[test]
fn grey_is_that_of_bt_601_and_16_bits_are_kept() {
    let (folder, arguments) = echo("u8[1,3]", "in.png");
    let primary = |x, _| Rgb([0, 1, 2].map(|channel| if channel == x { u8::MAX } else { 0 }));
    ImageBuffer::from_fn(3, 1, primary)
        .save(folder.path().join("in.png"))
        .unwrap();
    assert_eq!(values(&folder, &arguments), "[76, 150, 29]");

    let deep = ImageBuffer::from_fn(3, 1, |x, _| Luma([[1_u16, 1000, 65535][x as usize]]));
    for (ty, options, expected) in [
        (
            "f32[1,3]",
            &["--pixel-range", "0", "65535"][..],
            "[1.0, 1000.0, 65535.0]",
        ),
        (
            "i16[1,3] q(1.0, 0)",
            &["--pixel-range", "-32768", "32767"],
            "[-32767, -31768, 32767]",
        ),
        ("u8[1,3]", &[], "[0, 4, 255]"),
    ] {
        let (folder, arguments) = echo(ty, "in.png");
        deep.save(folder.path().join("in.png")).unwrap();
        assert_eq!(
            values(&folder, &[&arguments, options].concat()),
            expected,
            "{ty}"
        );
    }
    assert_eq!(
        nnbake(
            folder.path(),
            &[&arguments[..], &["--pixel-range", "nan", "1"]].concat()
        )
        .status,
        2
    );
}

#[test]
fn a_truncated_jpeg_is_refused() {
    let (folder, arguments) = echo("u8[16,32,3]", "in.jpg");
    let path = folder.path().join("in.jpg");
    ImageBuffer::from_fn(32, 16, |x, y| Rgb([(x * y * 37) as u8; 3]))
        .save(&path)
        .unwrap();
    let whole = fs::read(&path).unwrap();
    for missing in [8, 100] {
        fs::write(&path, &whole[..whole.len() - missing]).unwrap();
        refuses(folder.path(), &arguments, "no whole PNG or JPEG");
    }
}

#[test]
fn padding_between_the_segments_of_a_jpeg_changes_nothing() {
    let (folder, arguments) = echo("u8[16,32,3]", "in.jpg");
    let path = folder.path().join("in.jpg");
    ImageBuffer::from_fn(32, 16, |x, y| Rgb([(x * y * 37) as u8; 3]))
        .save(&path)
        .unwrap();
    let plain = fs::read(&path).unwrap();
    let expected = values(&folder, &arguments);

    let mut starts = vec![2];
    while let Some(&start) = starts.last().filter(|&&start| plain[start + 1] != 0xDA) {
        starts.push(
            start + 2 + usize::from(u16::from_be_bytes([plain[start + 2], plain[start + 3]])),
        );
    }
    let end_of_image = plain.len() - 2;
    for padding in [
        &[0xFF; 9][..],
        &[0; 9],
        b"stray bytes",
        &[0xFF, 0, 7, 0xFF],
        &[0],
    ] {
        let mut padded = plain.clone();
        for &at in starts.iter().chain([&end_of_image]).rev() {
            padded.splice(at..at, padding.iter().copied());
        }
        fs::write(&path, &padded).unwrap();
        assert_eq!(values(&folder, &arguments), expected, "{padding:?}");

        let truncated = &padded[..padded.len() - 100];
        let with_a_hole = [truncated, &[0xFF, 0xD9]].concat();
        for damaged in [truncated, &with_a_hole, &padded[..100]] {
            fs::write(&path, damaged).unwrap();
            refuses(folder.path(), &arguments, "no whole PNG or JPEG");
        }
    }
    // A segment that has lost its marker looks like padding.
    for &start in &starts {
        let mut damaged = plain.clone();
        damaged[start] = 0;
        fs::write(&path, damaged).unwrap();
        refuses(folder.path(), &arguments, "no whole PNG or JPEG");
    }
}

#[test]
fn a_picture_that_does_not_fit_is_refused() {
    for (ty, alpha, message) in [
        (
            "u8[1,5,6,3]",
            255,
            "expected a picture of 6x5 pixels for u8[1,5,6,3], found 5x6",
        ),
        ("u8[1,6,5,3]", 9, "partly transparent"),
        ("f32[90]", 255, "expected f32[90], found a picture"),
    ] {
        let (folder, arguments) = echo(ty, "in.png");
        ImageBuffer::from_pixel(5, 6, Rgba([1_u8, 2, 3, alpha]))
            .save(folder.path().join("in.png"))
            .unwrap();
        refuses(folder.path(), &arguments, message);
    }
}
