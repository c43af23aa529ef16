//! Finds the lines of a file that mean what a query means, whatever their words.

mod embedder;

use std::process::ExitCode;
use std::{env, fs, io};

use embedder::{Embedder, Embedding};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "usage: search FILE [QUERY]...
Without a query, it reads one from each line of standard input.";
const SHOWN_MATCHES: usize = 3;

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
    let (path, queries) = arguments.split_first().ok_or(USAGE)?;
    let text = fs::read_to_string(path).map_err(|error| format!("{path}: {error}\n{USAGE}"))?;
    let mut index = Index::new(&text)?;

    let mut answer = |query: &str| -> Result<()> {
        println!("{query}");
        for (similarity, line) in index.search(query)?.into_iter().take(SHOWN_MATCHES) {
            println!("  {similarity:5.2}  {line}");
        }
        Ok(())
    };
    if queries.is_empty() {
        io::stdin().lines().try_for_each(|query| answer(&query?))
    } else {
        queries.iter().try_for_each(|query| answer(query))
    }
}

struct Index<'a> {
    embedder: Embedder,
    lines: Vec<&'a str>,
    embeddings: Vec<Embedding>,
}

impl<'a> Index<'a> {
    fn new(text: &'a str) -> Result<Self> {
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let mut embedder = Embedder::new()?;
        let embeddings = embedder.embed(&lines)?;
        Ok(Self {
            embedder,
            lines,
            embeddings,
        })
    }

    /// Every line with its cosine similarity to the query, the closest first.
    fn search(&mut self, query: &str) -> Result<Vec<(f32, &'a str)>> {
        let query = self.embedder.embed(&[query])?.remove(0);
        let similarity = |line: &Embedding| line.iter().zip(&query).map(|(a, b)| a * b).sum();
        let similarities = self.embeddings.iter().map(similarity);
        let mut matches: Vec<(f32, _)> = similarities.zip(self.lines.iter().copied()).collect();
        matches.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        Ok(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_with_the_same_tokens_comes_first() {
        let mut index = Index::new("Dogs bark.\n\n  The cat sleeps.\r\nRain falls.\n").unwrap();
        let matches = index.search("THE  CAT sleeps .").unwrap();
        let (similarity, line) = matches[0];
        assert_eq!((matches.len(), line), (3, "The cat sleeps."));
        assert!((similarity - 1.0).abs() < 1e-5, "{matches:?}");
        assert!(matches.is_sorted_by(|a, b| a.0 > b.0), "{matches:?}");
    }

    #[test]
    fn an_empty_file_and_an_empty_query_are_no_errors() {
        assert_eq!(Index::new("").unwrap().search("cat").unwrap(), []);
        assert_eq!(Index::new("cat").unwrap().search("").unwrap().len(), 1);
    }
}
