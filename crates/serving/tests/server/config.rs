use tonic::{Code, Status};

use crate::support::*;

fn three_versions() -> Site {
    let site = Site::new();
    (1..=3).for_each(|version| export_times(&site.path(&format!("m/{version}")), version));
    site
}

fn write_config(site: &Site, name: &str, more: &str) {
    let model = format!("name: '{name}', base_path: \"m\", model_platform: \"tensorflow\"\r\n{more}");
    site.write("models", format!("\u{feff}# Models\r\nmodel_config_list: {{ config: {{ {model} }}, }}"));
}

const FROM_FILE: &str = "--model_config_file=models";

#[test]
fn policies_choose_the_versions() {
    let site = three_versions();
    for (policy, served) in [
        ("", [None, None, Some(3)]),
        ("model_version_policy { latest { num_versions: 2 } }", [None, Some(2), Some(3)]),
        ("model_version_policy: { all: {} }", [Some(1), Some(2), Some(3)]),
        ("model_version_policy { specific { versions: [1, 9] versions: 2 } }", [Some(1), Some(2), None]),
    ] {
        write_config(&site, "m", policy);
        let server = site.serve(&[FROM_FILE]);
        assert_eq!([1, 2, 3].map(|version| server.factor(&format!("m/versions/{version}"))), served);
        assert_eq!(server.factor("m"), served.into_iter().flatten().max());
    }
}

#[test]
fn the_file_is_polled_and_a_bad_one_changes_nothing() {
    let site = three_versions();
    let labelled =
        |version| format!("model_version_policy {{ all {{}} }} version_labels {{ key: 'stable' value: {version} }}");
    write_config(&site, "m", &labelled(1));
    assert_contains(&site.refusal(&[FROM_FILE]), "Request to assign label to version 1 of model m");
    let server = site.serve(&[
        FROM_FILE,
        "--allow_version_labels_for_unavailable_models",
        "--model_config_file_poll_wait_seconds=1",
    ]);

    write_config(&site, "m", &labelled(9));
    eventually("the label is refused", || server.log().contains("label to version 9"));
    site.write("models", "");
    eventually("the empty file is refused", || server.log().contains("no model_config_list"));
    assert_eq!(server.factor("m/labels/stable"), Some(1));

    write_config(&site, "m", &labelled(2));
    eventually("the label moves", || server.factor("m/labels/stable") == Some(2));
    write_config(&site, "n", "");
    eventually("the model is replaced", || server.factor("n") == Some(3) && server.state(3).0 == "END");
    assert_eq!(server.factor("m"), None);
}

fn reload(server: &Server, name: &str, base_path: &str) -> Result<pb::ReloadConfigResponse, Status> {
    let model = pb::ModelConfig { name: name.into(), base_path: base_path.into(), ..Default::default() };
    let list = pb::model_server_config::Config::ModelConfigList(pb::ModelConfigList { config: vec![model] });
    let request = pb::ReloadConfigRequest { config: Some(pb::ModelServerConfig { config: Some(list) }) };
    server.rpc("tensorflow.serving.ModelService/HandleReloadConfigRequest", &request)
}

#[test]
fn a_reload_may_name_only_what_the_operator_allowed() {
    let site = three_versions();
    export_times(&site.path("allowed/a/1"), 4);
    export_times(&site.path("allowed_not/1"), 5);
    site.write("allowed/broken/1/saved_model.pb", "broken");
    std::os::unix::fs::symlink(site.path("allowed_not"), site.path("allowed/link")).unwrap();
    let server = site.serve(&["--reload_root=allowed"]);

    for path in ["allowed_not", "allowed/../allowed_not", "allowed/link", "absent"] {
        assert_status(reload(&server, "m", path), Code::PermissionDenied, "--reload_root");
        assert_eq!(server.factor("m"), Some(3));
    }
    reload(&server, "a\nforged", "allowed/a").unwrap();
    assert_eq!([server.factor("a%0Aforged"), server.factor("m")], [Some(4), None]);
    assert!(!server.log().contains("\nforged"));
    reload(&server, "m", "m").unwrap();
    assert_eq!(server.factor("m"), Some(3));
    assert_contains(reload(&server, "b", "allowed/broken").unwrap_err().message(), "did not become available");
}

#[test]
fn mistakes_in_flags_and_files_are_named() {
    let site = three_versions();
    write_config(&site, "m", "base_pth: 'm'");
    let refusal = site.refusal(&[FROM_FILE]);
    assert_contains(&refusal, "Error parsing text-format tensorflow.serving.ModelServerConfig");
    assert_contains(&refusal, "base_pth");
    site.write(
        "models",
        "model_config_list { config { name: 'm' base_path: 'm' } config { name: 'm' base_path: 'm' } }",
    );
    assert_contains(&site.refusal(&[FROM_FILE]), "multiple times");

    site.write("batching", "max_batch_size { value: 0 }");
    assert_contains(&site.refusal(&["--batching_parameters_file=batching"]), "requires --enable_batching");
    assert_contains(&site.refusal(&["--batching_parameters_file=batching", "--enable_batching"]), "must be positive");
    assert_contains(&site.refusal(&["--modle_name=m"]), "--model_name");
    assert_contains(&site.refusal(&["--saved_model_tags=serve,gpu"]), "gpu");
    assert_contains(&site.refusal(&["--use_alts_credentials=true"]), "ALTS");
}

#[test]
fn a_deployments_flags_are_taken_with_one_warning_for_each_that_does_nothing() {
    let site = three_versions();
    site.write("session", "intra_op_parallelism_threads: 1");
    let server = site.serve(&[
        "--per_process_gpu_memory_fraction=0.5",
        "--per_process_gpu_memory_fraction=0.2",
        "--enable_batching=false",
        "--model_config_file=",
        "--mixed_precision=bfloat16",
        "--num_load_threads=4",
        "--tensorflow_session_config_file=session",
        "--file_system_poll_wait_seconds=0",
        "--grpc_channel_arguments=grpc.max_connection_age_ms=2000,grpc.lb_policy_name=grpclb",
        "--map",
        "--memory_limit=64",
    ]);
    assert_eq!(server.factor("m"), Some(3));
    assert_eq!(server.log().matches("has no effect").count(), 2);
}
