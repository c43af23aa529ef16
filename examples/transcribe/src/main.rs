//! Prints what is said in a WAV file.

mod audio;
mod spectrogram;
mod whisper;

use std::env;
use std::fs::File;
use std::io::BufReader;
use std::process::ExitCode;

use whisper::Whisper;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: transcribe FILE.wav [LANGUAGE]
LANGUAGE is a code such as en or de. Without it, the model tells the language.";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let (path, language) = match arguments.as_slice() {
        [path] => (path, None),
        [path, language] => (path, Some(language.as_str())),
        _ => return Err(USAGE.into()),
    };
    let file = File::open(path).map_err(|error| format!("{path}: {error}\n{USAGE}"))?;
    let samples = audio::read(BufReader::new(file)).map_err(|error| format!("{path}: {error}"))?;
    let mut whisper = Whisper::new(language)?;
    for window in audio::windows(&samples, whisper::WINDOW_LEN) {
        println!("{}", whisper.transcribe(window)?);
    }
    Ok(())
}
