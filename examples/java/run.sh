#!/bin/sh
# Build TagNote against Debian's gRPC libraries, and run it: run.sh HOST:PORT < note.txt
#
#   apt-get install default-jdk-headless libgrpc-java libprotobuf-java libnetty-java \
#       libperfmark-java libgoogle-gson-java protobuf-compiler protobuf-compiler-grpc-java-plugin
set -eu

here=$(dirname "$0")
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT

classpath=$build
for jar in grpc-api grpc-context grpc-core grpc-netty grpc-protobuf grpc-protobuf-lite grpc-stub \
    protobuf guava gson perfmark-api netty-buffer netty-codec netty-codec-http netty-codec-http2 \
    netty-common netty-handler netty-handler-proxy netty-resolver netty-transport; do
    classpath=$classpath:/usr/share/java/$jar.jar
done

/usr/bin/protoc -I "$here/../../proto" --plugin=protoc-gen-grpc=/usr/bin/grpc_java_plugin \
    --java_out="$build" --grpc_out="$build" finer/v1/tagging.proto
# The JDK no longer has this annotation, which only marks the stub as generated.
sed -i '/^@javax.annotation.Generated(/,/)$/d' "$build/org/finer/v1/TaggingServiceGrpc.java"
javac -nowarn -cp "$classpath" -d "$build" "$build"/org/finer/v1/*.java "$here/TagNote.java"
java -cp "$classpath" TagNote "$@"
