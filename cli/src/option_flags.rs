//! A flag for each entry in the compiler's table of options.

use std::num::ParseIntError;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use nnbake_compiler::{OptionDefinition, Options, Setter};

#[derive(Default)]
pub struct OptionFlags {
    pub options: Options,
    /// The names of the options that the user gave.
    given: Vec<&'static str>,
}

impl OptionFlags {
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains(&name)
    }
}

impl Args for OptionFlags {
    fn augment_args(command: Command) -> Command {
        command.args(Options::DEFINITIONS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OptionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for option in Options::DEFINITIONS {
            if matches.value_source(option.name) == Some(ValueSource::CommandLine) {
                apply(option, matches, &mut self.options);
                self.given.push(option.name);
            }
        }
        Ok(())
    }
}

fn flag_name(option: &OptionDefinition) -> String {
    option.name.replace('_', "-")
}

fn flag(option: &OptionDefinition) -> Arg {
    let flag = Arg::new(option.name)
        .long(flag_name(option))
        .help(help(option));
    let with_value = flag.clone().value_name(option.placeholder);
    match option.setter {
        Setter::Switch(_) => flag.action(ArgAction::SetTrue),
        Setter::Bool(_) => with_value.value_parser(value_parser!(bool)),
        // A word such as `-dsp` is a value only where the example has a dash. Elsewhere it is the
        // next flag, and the value is missing.
        Setter::Text(_) => with_value.allow_hyphen_values(option.example().starts_with("\"-")),
        // A trial, so that clap reports a wrong name as wrong usage.
        Setter::Choice(set) => with_value.value_parser(move |name: &str| {
            set(&mut Options::default(), name).map(|()| name.to_owned())
        }),
        Setter::Path(_) => with_value.value_parser(value_parser!(PathBuf)),
        Setter::Paths(_) => with_value
            .value_parser(value_parser!(PathBuf))
            .action(ArgAction::Append),
        Setter::Sizes(_) => with_value.value_parser(parse_sizes),
        Setter::Shapes(_) => with_value.value_parser(parse_shapes),
        Setter::Names(_) => with_value
            .value_parser(parse_names)
            .action(ArgAction::Append),
        Setter::NamePairs(_) | Setter::Values(_) | Setter::Ranges(_) => with_value
            .value_parser(parse_pairs)
            .action(ArgAction::Append),
    }
}

/// The option's description in clap's style, with how to write its value in a shell.
fn help(option: &OptionDefinition) -> String {
    let description = option.description().replace('`', "");
    match option.setter {
        Setter::Paths(_) => format!("{description} Repeat the option for several"),
        Setter::Sizes(_) | Setter::Shapes(_) => {
            format!("{description} Example: '{}'", option.example())
        }
        Setter::Ranges(_) => {
            format!("{description} Example: batch=1,tokens=1..=256,width=32..=640/32")
        }
        _ => description.trim_end_matches('.').to_owned(),
    }
}

/// Stores the value of a flag that the user gave.
fn apply(option: &OptionDefinition, matches: &ArgMatches, options: &mut Options) {
    let name = option.name;
    match option.setter {
        Setter::Switch(set) | Setter::Bool(set) => set(options, value(matches, name)),
        Setter::Text(set) => set(options, value(matches, name)),
        Setter::Choice(set) => {
            set(options, &value::<String>(matches, name)).expect("clap has tried it")
        }
        Setter::Path(set) => set(options, value(matches, name)),
        Setter::Paths(set) => {
            let paths = matches.get_many(name).unwrap_or_default();
            set(options, paths.cloned().collect());
        }
        Setter::Sizes(set) => set(options, value(matches, name)),
        Setter::Shapes(set) => set(options, value(matches, name)),
        Setter::Names(set) => set(options, items(matches, name)),
        Setter::NamePairs(set) | Setter::Values(set) | Setter::Ranges(set) => {
            set(options, items(matches, name))
        }
    }
}

/// The lists of a flag that may be repeated, as one.
fn items<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    let lists = matches.get_many::<Vec<T>>(name).unwrap_or_default();
    lists.flatten().cloned().collect()
}

fn value<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> T {
    matches.get_one(name).cloned().expect("the flag is given")
}

/// Numbers with commas between them, in brackets or not.
fn parse_sizes(text: &str) -> Result<Vec<usize>, ParseIntError> {
    let list = text.trim_matches(['[', ']', ' ']);
    list.split(',').map(|size| size.trim().parse()).collect()
}

/// Items with commas between them. A comma within brackets belongs to its item.
fn parse_names(text: &str) -> Result<Vec<String>, &'static str> {
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth <= 0
    };
    let items: Vec<_> = text
        .split(is_separator)
        .map(|item| item.trim().to_owned())
        .collect();
    if items.iter().any(String::is_empty) {
        return Err("a name is missing");
    }
    Ok(items)
}

fn parse_pairs(text: &str) -> Result<Vec<(String, String)>, &'static str> {
    let mut pairs = Vec::new();
    for item in parse_names(text)? {
        let (name, value) = item
            .split_once('=')
            .ok_or("expected a name, `=` and a value")?;
        pairs.push((name.trim().to_owned(), value.trim().to_owned()));
    }
    Ok(pairs)
}

fn parse_shapes(text: &str) -> serde_json::Result<Vec<Vec<String>>> {
    let extent = |extent| match extent {
        serde_json::Value::String(name) => Ok(name),
        number => Ok(serde_json::from_value::<usize>(number)?.to_string()),
    };
    let shapes: Vec<Vec<serde_json::Value>> = serde_json::from_str(text)?;
    shapes
        .into_iter()
        .map(|shape| shape.into_iter().map(extent).collect())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn parse(arguments: &str) -> Result<OptionFlags, clap::Error> {
        let command = OptionFlags::augment_args(Command::new("nnbake").no_binary_name(true));
        let words = arguments
            .split_whitespace()
            .map(|word| word.trim_matches('\''));
        OptionFlags::from_arg_matches(&command.try_get_matches_from(words)?)
    }

    #[test]
    fn each_option_has_a_row_in_the_guide_whose_flag_sets_it() {
        let guide = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/guide.md");
        let guide = fs::read_to_string(guide).unwrap();
        for option in Options::DEFINITIONS {
            let name = option.name;
            let start = format!("| `{name} = {}` | `.{name}(", option.example());
            let Some(row) = guide.lines().find(|line| line.starts_with(&start)) else {
                panic!("docs/guide.md has no row that starts with {start}");
            };
            let command_line = row.split('|').nth(3).unwrap().trim_matches([' ', '`']);
            let flags = parse(command_line).unwrap();
            assert_eq!(flags.given, [name], "{row}");
            assert_ne!(flags.options, Options::default(), "{row}");
        }
    }

    #[test]
    fn without_flags_the_options_are_the_defaults() {
        assert_eq!(parse("").unwrap().options, Options::default());
    }

    #[test]
    fn a_list_of_paths_repeats_its_flag() {
        let flags = parse("--extensions a.toml --extensions b.toml").unwrap();
        assert_eq!(
            flags.options.extensions,
            ["a.toml", "b.toml"].map(PathBuf::from)
        );
    }

    #[test]
    fn a_comma_within_a_fixed_list_stays_in_it() {
        let flags = parse("--fixed-inputs a=[1,2],b=-3 --fixed-inputs c=true").unwrap();
        let expected = [("a", "[1,2]"), ("b", "-3"), ("c", "true")];
        assert_eq!(
            flags.options.fixed_inputs,
            expected.map(|(name, value)| (name.into(), value.into()))
        );
    }

    #[test]
    fn a_wrong_or_missing_value_is_wrong_usage() {
        for arguments in [
            "--optimize fast",
            "--quantization-enabled no",
            "--input-shapes [4]",
            "--output-capacities many",
            "--signature --gpu",
            "--gpu=true",
            "--state h",
            "--outputs a,,b",
        ] {
            let exit_code = parse(arguments).err().map(|error| error.exit_code());
            assert_eq!(exit_code, Some(2), "{arguments}");
        }
    }
}
