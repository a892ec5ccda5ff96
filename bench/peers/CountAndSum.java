import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.base.array.LongPrimitiveArraySerializer;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.Collector;

/**
 * Flink's side of the jobs shuffle and windows-flink: CountAndSum INPUT OUTPUT CHECKPOINTS WINDOW,
 * where WINDOW is in milliseconds, and 0 for totals.
 *
 * <p>It is written for speed: a streaming parser, only key and amount through the shuffle, object
 * reuse, Flink's own serializers, sums in whole cents, and no output before the end.
 */
public final class CountAndSum {
  public static void main(String[] args) throws Exception {
    Configuration config = new Configuration();
    config.setString("execution.runtime-mode", "STREAMING");
    config.setString("state.backend.type", "hashmap");
    config.setString("execution.checkpointing.dir", "file://" + args[2]);
    config.setString("pipeline.object-reuse", "true");
    config.setString("pipeline.generic-types", "false");
    config.setString("restart-strategy.type", "none");
    config.setString("security.delegation.tokens.enabled", "false");
    config.setString("rest.bind-port", "0");
    for (String host : new String[] {"rest.address", "rest.bind-address", "jobmanager.rpc.address",
        "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"}) {
      config.setString(host, "127.0.0.1");
    }
    StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(2, config);
    env.enableCheckpointing(Duration.ofSeconds(1).toMillis());

    FileSource<String> lines = FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(args[0])).build();
    long window = Long.parseLong(args[3]);
    DataStream<Tuple2<String, Long>> events = env.fromSource(lines, WatermarkStrategy.noWatermarks(), "events")
        .transform("parse", Types.TUPLE(Types.STRING, Types.LONG), new Parse(window > 0));
    KeyedStream<Tuple2<String, Long>, String> byUser = events.keyBy(event -> event.f0, Types.STRING);
    DataStream<String> results = window == 0
        ? byUser.transform("totals", Types.STRING, new Totals())
        : byUser.window(TumblingEventTimeWindows.of(Duration.ofMillis(window))).aggregate(new Add(), new Row());
    results.sinkTo(FileSink.forRowFormat(new Path(args[1]), new SimpleStringEncoder<String>()).build());
    System.out.println("milliseconds in the job: " + env.execute("count and sum").getNetRuntime());
    System.exit(0);
  }

  /** Reads the whole of each record, as Millrace must, and keeps the user, the cents and perhaps the time. */
  public static final class Parse extends AbstractStreamOperator<Tuple2<String, Long>>
      implements OneInputStreamOperator<String, Tuple2<String, Long>> {
    private static final JsonFactory JSON = new JsonFactory();
    private final Tuple2<String, Long> event = new Tuple2<>();
    private final boolean timed;

    Parse(boolean timed) {
      this.timed = timed;
    }

    @Override
    public void processElement(StreamRecord<String> line) throws Exception {
      try (JsonParser parser = JSON.createParser(line.getValue())) {
        parser.nextToken();
        for (String name; (name = parser.nextFieldName()) != null; ) {
          parser.nextToken();
          switch (name) {
            case "user" -> event.f0 = parser.getText();
            case "amount" -> event.f1 = parser.getDecimalValue().movePointRight(2).longValueExact();
            case "at" -> {
              if (timed) {
                line.setTimestamp(Instant.parse(parser.getText()).toEpochMilli());
              }
            }
            default -> parser.skipChildren();
          }
        }
      }
      output.collect(line.replace(event));
    }
  }

  /** Keeps a window's count and sum. */
  public static final class Add implements AggregateFunction<Tuple2<String, Long>, long[], long[]> {
    @Override
    public long[] createAccumulator() {
      return new long[2];
    }

    @Override
    public long[] add(Tuple2<String, Long> event, long[] totals) {
      totals[0]++;
      totals[1] += event.f1;
      return totals;
    }

    @Override
    public long[] getResult(long[] totals) {
      return totals;
    }

    @Override
    public long[] merge(long[] a, long[] b) {
      return new long[] {a[0] + b[0], a[1] + b[1]};
    }
  }

  /** Prints a window as `millrace outputs` does. */
  public static final class Row implements WindowFunction<long[], String, String, TimeWindow> {
    @Override
    public void apply(String key, TimeWindow window, Iterable<long[]> input, Collector<String> out) {
      long[] totals = input.iterator().next();
      out.collect("{\"key\":\"" + key + "\",\"window_start\":\"" + Instant.ofEpochMilli(window.getStart()) + "\",\"count\":" + totals[0]
          + ",\"sum(amount)\":" + BigDecimal.valueOf(totals[1], 2).toPlainString() + "}");
    }
  }

  /** Keeps a count and a sum for each key, and at the end prints them as `millrace state` does. */
  public static final class Totals extends AbstractStreamOperator<String>
      implements OneInputStreamOperator<Tuple2<String, Long>, String>, BoundedOneInput {
    private final ValueStateDescriptor<long[]> descriptor =
        new ValueStateDescriptor<>("totals", LongPrimitiveArraySerializer.INSTANCE);
    private transient ValueState<long[]> state;

    @Override
    public void open() throws Exception {
      state = getPartitionedState(descriptor);
    }

    @Override
    public void processElement(StreamRecord<Tuple2<String, Long>> record) throws Exception {
      long[] totals = state.value();
      if (totals == null) {
        totals = new long[2];
      }
      totals[0]++;
      totals[1] += record.getValue().f1;
      state.update(totals);
    }

    @Override
    public void endInput() throws Exception {
      this.<String>getKeyedStateBackend().applyToAllKeys(VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, descriptor,
          (key, totals) -> output.collect(new StreamRecord<>("{\"key\":\"" + key + "\",\"state\":{\"count\":" + totals.value()[0]
              + ",\"sum(amount)\":" + BigDecimal.valueOf(totals.value()[1], 2).toPlainString() + "}}")));
    }
  }
}
