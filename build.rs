//! Bundles `console/` with npm for the binary to embed, and says how to link a wheel. It writes only to `OUT_DIR`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result = std::result::Result<(), Box<dyn Error>>;

fn main() -> Result {
    if cfg!(feature = "wheel") && env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        link_for_a_small_download()?;
    }
    bundle_console()
}

/// Rust's own linker merges equal functions and puts similar ones side by side, where compression finds them.
/// That takes a minute, and over a quarter off the wheel.
fn link_for_a_small_download() -> Result {
    let libraries = Command::new(env::var("RUSTC")?).arg("--print=target-libdir").output()?.stdout;
    let linker = format!("-B{}/../bin/gcc-ld", String::from_utf8(libraries)?.trim());
    for flag in [&linker, "-fuse-ld=lld", "-Wl,--icf=all,--bp-compression-sort=both"] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
    Ok(())
}

fn bundle_console() -> Result {
    println!("cargo::rerun-if-changed=console");
    let (source, out) = (env::current_dir()?.join("console"), PathBuf::from(env::var("OUT_DIR")?));
    let (lock, installed) = (fs::read(source.join("package-lock.json"))?, out.join("installed.json"));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        for name in ["package.json", "package-lock.json"] {
            fs::copy(source.join(name), out.join(name))?;
        }
        run(Command::new("npm").args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit"]), &out)?;
        fs::write(installed, lock)?;
    }
    fs::copy(source.join("bundle.js"), out.join("bundle.js"))?;
    run(Command::new("node").arg("bundle.js").arg(source), &out)?;

    let mut list = String::new();
    for file in fs::read_dir(out.join("bundled"))? {
        let file = file?;
        list += &format!("({:?}, include_str!({:?})),\n", file.file_name(), file.path());
    }
    Ok(fs::write(out.join("console.rs"), format!("&[{list}]"))?)
}

fn run(command: &mut Command, folder: &Path) -> Result {
    let status = command
        .current_dir(folder)
        .status()
        .map_err(|error| format!("the console needs Node.js 20 or later, with npm: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} failed").into()) }
}
