//! Generates the messages that the decoders use, without the gRPC services.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../proto/agent.proto");
    println!("cargo:rerun-if-changed=../proto/record.proto");
    let files = protox::compile(["agent.proto", "record.proto"], ["../proto"])?;
    Ok(prost_build::Config::new().btree_map(["."]).compile_fds(files)?)
}
