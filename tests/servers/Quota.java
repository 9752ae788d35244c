import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;

/** Quota BROKER CLIENT_ID BYTES_A_SECOND, which Python's client cannot set. */
public class Quota {
  public static void main(String[] words) throws Exception {
    var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, words[1]));
    var rate = new ClientQuotaAlteration.Op("producer_byte_rate", Double.valueOf(words[2]));
    try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", words[0]))) {
      var change = new ClientQuotaAlteration(client, List.of(rate));
      admin.alterClientQuotas(List.of(change)).all().get();
    }
  }
}
