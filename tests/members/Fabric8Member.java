import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderCallbacks;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderElectionConfigBuilder;
import io.fabric8.kubernetes.client.extended.leaderelection.resourcelock.LeaseLock;
import io.fabric8.kubernetes.client.informers.ResourceEventHandler;
import java.time.Duration;
import java.util.UUID;

/** Elects in the namespace that it is given, and then prints what its informer is told. */
public class Fabric8Member implements ResourceEventHandler<ConfigMap> {
  public static void main(String[] arguments) {
    KubernetesClient client = new KubernetesClientBuilder().build();
    Runnable work = () -> client.configMaps().inAnyNamespace().runnableInformer(0)
        .addEventHandler(new Fabric8Member()).start();
    var election = new LeaderElectionConfigBuilder()
        .withName("leader")
        .withLock(new LeaseLock(arguments[0], "leader", UUID.randomUUID().toString()))
        .withLeaseDuration(Duration.ofSeconds(15))
        .withRenewDeadline(Duration.ofSeconds(10))
        .withRetryPeriod(Duration.ofSeconds(1))
        .withLeaderCallbacks(new LeaderCallbacks(work, () -> System.exit(1), leader -> {}));
    client.leaderElector().withConfig(election.build()).build().run();
  }

  public void onAdd(ConfigMap added) {
    print("ADDED", added);
  }

  public void onUpdate(ConfigMap before, ConfigMap after) {
    print("MODIFIED", after);
  }

  public void onDelete(ConfigMap deleted, boolean missed) {
    print("DELETED", deleted);
  }

  private static void print(String type, ConfigMap item) {
    var metadata = item.getMetadata();
    System.out.println(type + " " + metadata.getNamespace() + "/" + metadata.getName());
  }
}
