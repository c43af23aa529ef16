//! Prints the mel bands of a 1 kHz tone, through the extension in this folder.

nnbake::include_model!(mod frontend = "model.nnb", extensions = ["extension.toml"]);

/// The power spectrum of a pure tone. Bins are 62.5 Hz apart.
fn tone(bin: usize) -> [f32; 129] {
    std::array::from_fn(|index| if index == bin { 1.0 } else { 0.0 })
}

fn main() -> Result<(), nnbake::Error> {
    println!("{:.2?}", frontend::Model::boxed().run(&tone(16))?);
    Ok(())
}

/// 1 kHz is 1000 mel. The peaks are 287.5 mel apart from 472.7 on, so it lies 83.4% of the way from
/// the second to the third.
#[test]
fn a_tone_is_shared_by_the_two_bands_around_it() {
    let energies = frontend::Model::boxed()
        .run(&tone(16))
        .unwrap()
        .map(f32::exp);
    let expected = [0.0, 0.166, 0.834, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert!(
        energies
            .iter()
            .zip(expected)
            .all(|(found, expected)| (found - expected).abs() < 2e-3),
        "{energies:?}"
    );
}
