//! Help, suggestions and completions.

use std::process::Command;

use super::{cargo, exits, success};
use crate::sandbox::Sandbox;

/// The entries under a help text's headings, each with whether it has a description.
fn entries(help: &str) -> Vec<(&str, &str, bool)> {
    let (mut heading, mut entries) = ("", Vec::<(&str, &str, bool)>::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let entry = line.trim_start();
        match line.len() - entry.len() {
            0 => heading = line,
            _ if heading.starts_with("Usage") => {}
            1..=6 => {
                let (name, description) = entry.split_once("  ").unwrap_or((entry, ""));
                let is_described = description.trim().starts_with(|c| c != '[');
                entries.push((heading, name, is_described));
            }
            _ => entries.last_mut().into_iter().for_each(|last| last.2 = true),
        }
    }
    entries
}

/// Checks a verb's help, and that of the verbs under it. Returns how many there were.
fn check_help(sandbox: &Sandbox, verb: &str) -> usize {
    let help = sandbox.redoubt(verb, &["--help"]).success();
    assert!(!help.starts_with("Usage"), "`{verb}` does not say what it does");
    let mut count = 1;
    for (heading, name, is_described) in entries(&help) {
        let is_verb = ["Verbs:", "Commands:"].contains(&heading);
        if is_verb || name.starts_with(['-', '<', '[']) {
            assert!(is_described, "`{verb}` does not describe {name}:\n{help}");
        }
        if is_verb && name != "help" {
            count += check_help(sandbox, &format!("{verb} {name}"));
        }
    }
    count
}

#[test]
fn every_verb_and_option_is_described() {
    assert!(check_help(&Sandbox::new(), "") > 15);
    let undescribed = "Options:\n      --a\n      --b <N>  [default: 1]\n  -c  Does c\n";
    assert_eq!(Vec::from_iter(entries(undescribed).iter().map(|e| e.2)), [false, false, true]);
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    let sandbox = Sandbox::new();
    for (line, meant) in [
        ("docter", "'doctor'"),
        ("machine craete m", "'create'"),
        ("run --memroy 1G", "'--memory'"),
        ("demo isolaton", "'isolation'"),
        ("completions bsh", "'bash'"),
    ] {
        sandbox.redoubt(line, &[]).fails_naming(&["similar", meant]);
    }
    for (line, meant) in [("xtask tset", "`test`?"), ("xtask build moniter", "`monitor`?")] {
        let (_, message) = exits(125, &mut cargo(line));
        assert!(message.contains(meant), "{message}");
    }
}

/// Each script prints what its shell offers for the words in its arguments.
const BASH: &str = r#"source ./completions
    COMP_WORDS=(redoubt "$@") COMP_CWORD=$#
    read -ra spec < <(complete -p redoubt)
    "${spec[-2]}" redoubt "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[@]}""#;
const FISH: &str = r#"source ./completions; complete --do-complete "redoubt $argv""#;
/// zsh completes only on a terminal. The line then runs `redoubt`, which here prints its words.
const ZSH: &str = r#"zmodload zsh/zpty
    zpty shell zsh -f -i
    zpty -w shell 'autoload compinit; compinit -u -D; source ./completions'
    zpty -w shell 'redoubt() { print -r -- "$@" > completed; exit }'
    zpty -w shell "redoubt $*"$'\t'
    while zpty -r shell >/dev/null; do :; done
    cat completed"#;

#[test]
fn bash_zsh_and_fish_complete_verbs_and_options() {
    let sandbox = Sandbox::new();
    for (shell, arguments) in [
        ("bash", &["-c", BASH, "bash"][..]),
        ("zsh", &["-fc", ZSH, "zsh"]),
        ("fish", &["--no-config", "-c", FISH, "--"]),
    ] {
        let script = sandbox.redoubt("completions", &[shell]).success();
        assert!(!script.contains("supervise"), "{shell} offers a hidden verb");
        sandbox.write("completions", script);
        for (typed, offered) in [("doc", "doctor"), ("run --host-m", "--host-memory")] {
            let mut command = Command::new("timeout");
            command.args(["600", shell]).args(arguments).args(typed.split(' '));
            command.current_dir(sandbox.path("")).env("HOME", sandbox.path("")).env("TERM", "dumb");
            let offers = success(&mut command);
            assert!(offers.contains(offered), "{shell} offers {offers:?} for `{typed}`");
        }
    }
}
