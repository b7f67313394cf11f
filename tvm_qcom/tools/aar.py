"""Writes an Android library: an artifact, the runtime, and the Java class that calls it."""

from collections.abc import Callable, Sequence

from tvm_qcom.artifact import Artifact
from tvm_qcom.language import stored
from tvm_qcom.support import storage
from tvm_qcom.support.archives import zipped
from tvm_qcom.toolchain import cross, java

ANDROID_ABIS = [name for name, abi in cross.ABIS.items() if abi.is_android]


def export(
    artifact: Artifact,
    path: str,
    abis: Sequence[str],
    jdk: java.Jdk,
    progress: Callable[[str, int, int], None],
) -> None:
    """Libraries for Linux, with which a desktop's JVM runs it, go where Gradle does not look."""
    files = {n: (java.SOURCES / n).read_bytes() for n in ("AndroidManifest.xml", "proguard.txt")}
    files["R.txt"] = b""  # Android's build tools want the list of resources, even if it is empty.
    files["classes.jar"] = java.classes(jdk)
    files["assets/tvm_qcom/model.bin"] = artifact.to_bytes()
    files |= {f"assets/tvm_qcom/{name}": data for name, data in stored.files(artifact).items()}
    for done, abi in enumerate(cross.ABIS[name] for name in abis):
        progress("building libraries", done, len(abis))
        folder = abi.name.replace("android-", "jni/") if abi.is_android else f"desktop/{abi.name}"
        files[f"{folder}/{cross.LIBRARY}"] = cross.library(abi)
        files[f"{folder}/{java.JNI_LIBRARY}"] = java.jni_library(jdk, abi)
    storage.write_atomically(path, zipped(files))
