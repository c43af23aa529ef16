//! The manifests of the copies of `nnbake-runtime` and `nnbake-gpu`, derived from the real ones.
//!
//! A real manifest is either as it is in the workspace, or as `cargo package` has normalized it.
//! Features and dependencies mean the same in both, as long as nothing is inherited from the
//! workspace, so those are all that a copy takes over.

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

/// The feature that embeds a crate's files in this program. A copy has no use for it.
const SOURCE_FEATURE: &str = "source";

/// What every copy has, from the middle of the table `package` on.
const COMMON: &str = concat!(
    "license = \"",
    env!("CARGO_PKG_LICENSE"),
    r#""
publish = false

# The examples call this crate by another name.
[lib]
doctest = false

[lints.rust]
unexpected_cfgs = { level = "warn", check-cfg = ['cfg(feature, values("source"))'] }

"#
);

/// The manifest of the runtime's copy, after its name, version and edition.
pub(super) fn runtime_manifest(real: &str) -> Result<String> {
    finish(features_and_dependencies(real)?)
}

/// The same for the GPU runner, which uses the runtime's copy `runtime_name` beside it.
pub(super) fn runner_manifest(real: &str, runtime_name: &str) -> Result<String> {
    let mut manifest = features_and_dependencies(real)?;
    table_mut(&mut manifest, "features")?.insert("default".into(), vec!["runner"].into());

    let runtime = table_mut(table_mut(&mut manifest, "dependencies")?, "nnbake-runtime")?;
    runtime.retain(|key, _| key == "features" || key == "optional");
    runtime.insert("package".into(), runtime_name.into());
    runtime.insert("path".into(), "../runtime".into());
    finish(manifest)
}

/// What a build of the library needs of a manifest.
fn features_and_dependencies(real: &str) -> Result<Table> {
    let is_needed = |key: &str| matches!(key, "dependencies" | "build-dependencies");
    let mut manifest: Table = real.parse()?;
    manifest.retain(|key, _| key == "features" || key == "target" || is_needed(key));
    if let Some(Value::Table(targets)) = manifest.get_mut("target") {
        for tables in targets
            .iter_mut()
            .filter_map(|(_, tables)| tables.as_table_mut())
        {
            tables.retain(|key, _| is_needed(key));
        }
    }
    remove_feature(&mut manifest, SOURCE_FEATURE)?;
    Ok(manifest)
}

/// Removes a feature, and the optional dependencies that it enables.
fn remove_feature(manifest: &mut Table, feature: &str) -> Result<()> {
    let removed = table_mut(manifest, "features")?.remove(feature);
    let enabled: Vec<String> = removed.context("the feature is missing")?.try_into()?;
    for dependency in enabled.iter().filter_map(|item| item.strip_prefix("dep:")) {
        table_mut(manifest, "dependencies")?.remove(dependency);
    }
    Ok(())
}

fn table_mut<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table> {
    let table = parent.get_mut(key).and_then(Value::as_table_mut);
    table.with_context(|| format!("an embedded manifest has no table `{key}`"))
}

fn finish(manifest: Table) -> Result<String> {
    ensure!(
        !inherits(&manifest),
        "an embedded manifest inherits a dependency from its workspace"
    );
    Ok(format!("{COMMON}{manifest}"))
}

fn inherits(table: &Table) -> bool {
    table.contains_key("workspace") || table.values().filter_map(Value::as_table).any(inherits)
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_WORKSPACE: &str = r#"
        [package]
        name = "nnbake-gpu"
        version.workspace = true
        [features]
        runner = ["dep:nnbake-runtime"]
        source = ["dep:include_dir"]
        [dependencies]
        include_dir = { version = "0.7", optional = true }
        nnbake-runtime = { workspace = true, optional = true, features = ["std"] }
        [target.'cfg(unix)'.dependencies]
        libm = { version = "0.2" }
        [target.'cfg(unix)'.dev-dependencies]
        fastrand.workspace = true
        [lints]
        workspace = true"#;

    const PACKAGED: &str = r#"
        [package]
        name = "nnbake-gpu"
        version = "0.1.0"
        [features]
        runner = ["dep:nnbake-runtime"]
        source = ["dep:include_dir"]
        [lib]
        name = "nnbake_gpu"
        path = "src/lib.rs"
        [dependencies.include_dir]
        version = "0.7"
        optional = true
        [dependencies.nnbake-runtime]
        version = "=0.1.0"
        features = ["std"]
        optional = true
        default-features = false
        [target."cfg(unix)".dependencies.libm]
        version = "0.2"
        [lints.rust]
        missing_docs = "warn""#;

    #[test]
    fn a_packaged_manifest_gives_the_same_copy_as_the_one_in_the_workspace() {
        let expected: Table = r#"
            [features]
            default = ["runner"]
            runner = ["dep:nnbake-runtime"]
            [dependencies]
            nnbake-runtime = { package = "own", path = "../runtime", optional = true, features = ["std"] }
            [target.'cfg(unix)'.dependencies]
            libm = { version = "0.2" }"#
            .parse()
            .unwrap();
        for real in [IN_WORKSPACE, PACKAGED] {
            let copy = runner_manifest(real, "own").unwrap();
            let tables: Table = copy.strip_prefix(COMMON).unwrap().parse().unwrap();
            assert_eq!(tables, expected);
        }
    }

    #[test]
    fn an_inherited_dependency_is_refused() {
        let real = IN_WORKSPACE.replace(r#"{ version = "0.2" }"#, "{ workspace = true }");
        let error = runner_manifest(&real, "own").unwrap_err();
        assert!(error.to_string().contains("inherits"), "{error}");
    }

    #[test]
    fn the_real_manifests_can_be_copied() {
        let runtime = runtime_manifest(nnbake_runtime::source::MANIFEST).unwrap();
        assert!(runtime.contains("libm") && !runtime.contains("include_dir"));
        let runner = runner_manifest(nnbake_gpu::source::MANIFEST, "own").unwrap();
        assert!(runner.contains("wgpu") && !runner.contains("include_dir"));
    }
}
