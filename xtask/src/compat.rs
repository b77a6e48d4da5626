//! The headers and the library that stand in for libtensorflow's.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{header, run};

/// The name by which a program that was linked to TensorFlow asks for it.
pub(crate) const SONAME: &str = "libtensorflow.so.2";

/// TensorFlow's headers, each with those that it includes, since clients test their guards. All of ours also include
/// `tfgraph.h`, which declares everything.
const HEADERS: [(&str, &[&str]); 17] = [
    (
        "tensorflow/c/c_api.h",
        &[
            "tensorflow/c/c_api_macros.h",
            "tensorflow/c/tf_attrtype.h",
            "tensorflow/c/tf_buffer.h",
            "tensorflow/c/tf_datatype.h",
            "tensorflow/c/tf_status.h",
            "tensorflow/c/tf_tensor.h",
            "tensorflow/c/tf_tstring.h",
        ],
    ),
    ("tensorflow/c/c_api_experimental.h", &["tensorflow/c/c_api.h", "tensorflow/c/eager/c_api.h"]),
    ("tensorflow/c/c_api_macros.h", &[]),
    ("tensorflow/c/kernels.h", &["tensorflow/c/c_api.h"]),
    ("tensorflow/c/ops.h", &["tensorflow/c/tf_datatype.h", "tensorflow/c/tf_status.h"]),
    ("tensorflow/c/tf_attrtype.h", &[]),
    ("tensorflow/c/tf_buffer.h", &["tensorflow/c/c_api_macros.h"]),
    ("tensorflow/c/tf_datatype.h", &["tensorflow/c/c_api_macros.h"]),
    ("tensorflow/c/tf_status.h", &["tensorflow/c/c_api_macros.h", "xla/tsl/c/tsl_status.h"]),
    ("tensorflow/c/tf_tensor.h", &["tensorflow/c/tf_datatype.h", "tensorflow/c/tf_status.h"]),
    ("tensorflow/c/tf_tstring.h", &["tensorflow/c/tf_tensor.h", "tensorflow/core/platform/ctstring.h"]),
    ("tensorflow/c/eager/c_api.h", &["tensorflow/c/c_api.h"]),
    ("tensorflow/core/platform/ctstring.h", &["tsl/platform/ctstring.h"]),
    ("tensorflow/core/platform/ctstring_internal.h", &["tsl/platform/ctstring_internal.h"]),
    ("tsl/platform/ctstring.h", &["tsl/platform/ctstring_internal.h"]),
    ("tsl/platform/ctstring_internal.h", &[]),
    ("xla/tsl/c/tsl_status.h", &[]),
];

/// What `tsl_status.h` declares besides the codes: `TF_Status` under another prefix.
const STATUS_NAMES: &str = "Status Code PayloadVisitor NewStatus DeleteStatus SetStatus SetPayload ForEachPayload \
    SetStatusFromIOError GetCode Message";

/// Each header's path under `include`, and its text.
pub(crate) fn headers() -> impl Iterator<Item = (&'static str, String)> {
    HEADERS.into_iter().map(|(path, includes)| {
        let scope = if path.starts_with("tsl/") { "TENSORFLOW_" } else { "" };
        let guard = format!("{scope}{}_", path.to_uppercase().replace(['/', '.'], "_"));
        let up = "../".repeat(path.matches('/').count());
        let mut text = format!("#ifndef {guard}\n#define {guard}\n");
        text.extend(["tfgraph.h"].iter().chain(includes).map(|include| format!("#include \"{up}{include}\"\n")));
        (path, text + &definitions(path) + "#endif\n")
    })
}

/// What only TensorFlow's header has, and `tfgraph.h` does without.
fn definitions(path: &str) -> String {
    let codes = header::codes();
    match path {
        "xla/tsl/c/tsl_status.h" => {
            let names = codes.chain(STATUS_NAMES.split_whitespace());
            names.map(|name| format!("#define TSL_{name} TF_{name}\n")).collect()
        }
        // These are macros in TensorFlow, so `#ifdef` sees them.
        "tensorflow/c/tf_status.h" => {
            codes.chain(["PayloadVisitor"]).map(|name| format!("#define TF_{name} TF_{name}\n")).collect()
        }
        "tensorflow/c/eager/c_api.h" => "#ifdef __cplusplus\nnamespace tensorflow {\nclass Tensor;\n}\n#endif\n".into(),
        _ => String::new(),
    }
}

/// Links the static library into a shared one with TensorFlow's SONAME and symbol version.
///
/// A link to `libtfgraph.so` would not do: `ldconfig` knows a library only by its SONAME, and with GNU ld, rustc cannot
/// give symbols a version.
pub(crate) fn link_library(built: &Path, functions: &[String]) -> Result<()> {
    let script = built.join("libtensorflow.map");
    std::fs::write(&script, format!("tensorflow {{ global: {}; local: *; }};\n", functions.join("; ")))?;

    let mut link = Command::new(crate::compiler("CC", "cc"));
    link.args(["-shared", "-s", "-Wl,--gc-sections,-z,defs,-z,relro,-z,now,-z,noexecstack,--as-needed"]);
    link.arg(format!("-Wl,-soname,{SONAME}")).arg("-Xlinker").arg(format!("--version-script={}", script.display()));
    link.args(functions.iter().map(|function| format!("-Wl,-u,{function}")));
    link.arg(built.join("libtfgraph.a")).args(["-lm", "-lpthread", "-ldl", "-lgcc_s", "-o"]).arg(built.join(SONAME));
    run(&mut link)
}
