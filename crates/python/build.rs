//! Stamps the module with a hash of its contents, which keys the kernel cache.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,--build-id=sha1");
    println!("cargo::rerun-if-changed=build.rs");
}
