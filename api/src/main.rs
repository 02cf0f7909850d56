//! Prints the public items in a file of rustdoc's JSON, with the traits that each type has.
#![forbid(unsafe_code)]

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: list-api FILE.json")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let is_noise = |line: &str| {
        ["Freeze for", "UnsafeUnpin for", "StructuralPartialEq for"]
            .iter()
            .any(|name| line.contains(name))
    };
    api.items()
        .map(ToString::to_string)
        .filter(|line| !is_noise(line))
        .for_each(|line| println!("{line}"));
    Ok(())
}
