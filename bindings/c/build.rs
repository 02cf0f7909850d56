//! Names the shared library as it is installed. The number rises if a struct or a signature changes.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdeltabus.so.0");
    println!("cargo::rerun-if-changed=build.rs");
}
