//! `deltabus completions`.

use std::fs;
use std::process::Command;

use crate::fixture::Desk;

#[test]
fn bash_completes_commands_flags_and_values() {
    let desk = Desk::new();
    fs::write(desk.path("script"), desk.text("completions bash")).unwrap();
    let complete = |line: &str| {
        let script = r#"source ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _deltabus deltabus "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", script, "bash"]).args(line.split(' ')).current_dir(desk.path(""));
        String::from_utf8(bash.output().unwrap().stdout).unwrap()
    };
    assert_eq!(
        ["deltabus met", "deltabus top desk --sy", "deltabus status desk --format j"].map(complete),
        ["metrics", "--symbol", "json"]
    );
}

#[test]
fn each_shell_has_a_script_and_another_is_a_usage_error() {
    let desk = Desk::new();
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(desk.text(&format!("completions {shell}")).contains("until-idle"), "{shell}");
    }
    assert!(desk.error("completions csh", 2).contains("possible values: bash"));
}
