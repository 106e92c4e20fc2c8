//! Generates the device plugin's gRPC code with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=deviceplugin.proto");
    Ok(tonic_prost_build::configure().compile_fds(protox::compile(["deviceplugin.proto"], ["."])?)?)
}
