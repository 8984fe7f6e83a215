import io.grpc.ManagedChannel;
import io.grpc.StatusRuntimeException;
import io.grpc.netty.NettyChannelBuilder;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.TimeUnit;
import org.finer.v1.Document;
import org.finer.v1.Entity;
import org.finer.v1.OffsetUnit;
import org.finer.v1.TagRequest;
import org.finer.v1.TagResult;
import org.finer.v1.TaggingServiceGrpc;

/** Tags the UTF-8 note on standard input, with a plaintext tagger at HOST:PORT. */
public final class TagNote {
  public static void main(String[] args) throws IOException {
    if (args.length != 1) {
      System.err.println("usage: run.sh HOST:PORT < note.txt");
      System.exit(2);
    }
    String note = new String(System.in.readAllBytes(), StandardCharsets.UTF_8);
    ManagedChannel channel =
        NettyChannelBuilder.forTarget(args[0])
            .usePlaintext() // for TLS, give sslContext(...) instead
            .proxyDetector(address -> null) // a note must not leave through the JVM's proxy
            .maxInboundMessageSize(Integer.MAX_VALUE) // a long note's answer can pass 4 MiB
            .build();
    int status = 1;
    try {
      status = print(note, tag(channel, note));
    } catch (StatusRuntimeException failure) {
      System.err.println(failure.getMessage());
    } finally {
      channel.shutdownNow();
    }
    System.exit(status);
  }

  private static TagResult tag(ManagedChannel channel, String note) {
    TagRequest request =
        TagRequest.newBuilder()
            .addDocuments(Document.newBuilder().setId("note").setText(note))
            .setOffsetUnit(OffsetUnit.OFFSET_UNIT_UTF16) // what String.substring counts
            .build();
    return TaggingServiceGrpc.newBlockingStub(channel)
        .withDeadlineAfter(60, TimeUnit.SECONDS)
        .tag(request)
        .getResults(0);
  }

  private static int print(String note, TagResult result) {
    if (result.hasError()) {
      System.err.println(result.getError());
      return 1;
    }
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    for (Entity entity : result.getEntitiesList()) {
      String text = note.substring(entity.getStart(), entity.getEnd());
      out.println(entity.getStart() + "\t" + entity.getEnd() + "\t" + entity.getType() + "\t" + text);
    }
    return 0;
  }
}
