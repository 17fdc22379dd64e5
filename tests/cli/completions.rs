use crate::shell::Shell;

#[test]
fn bash_completes_commands_options_and_presets() {
    let shell = Shell::new();
    std::fs::write(shell.path("strehl.bash"), shell.run("completions bash").stdout).unwrap();
    for (before, typed, whole) in
        [("", "doc", "doctor"), ("run", "--lock", "--lockstep"), ("run --preset", "x", "xao")]
    {
        let script = format!(
            "source strehl.bash; COMP_WORDS=(strehl {before} {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _strehl strehl {typed} ${{COMP_WORDS[COMP_CWORD - 1]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(shell.spawn("bash", ["-c", &script]).wait().stdout.trim(), whole);
    }
}

#[test]
fn zsh_and_fish_get_their_own_scripts_and_an_unknown_shell_none() {
    let shell = Shell::new();
    for (name, mark) in [("zsh", "#compdef strehl"), ("fish", "complete -c strehl")] {
        let result = shell.json(&format!("completions {name}"));
        let script = result["script"].as_str().unwrap();
        assert!(script.contains(mark) && script.contains("lockstep"), "{name}");
    }
    shell.refuses("completions csh", &["csh", "bash"]);
}
