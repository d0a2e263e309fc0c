// The real libdrm, and Mesa's real driver, over mock_amdgpu.cc and a made-up /dev and /sys.
#include <libdrm/amdgpu_drm.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "absl/strings/str_format.h"
#include "tests/support/kubelet.h"
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

constexpr char kMesa[] = "libMesaOpenCL.so.1";
constexpr gid_t kRenderGroup = 61099;

class Cards : public System {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    const fs::path kept = folder.path() / "system";
    fs::create_directory(kept);
    ASSERT_EQ(mount("/sys/devices/system", kept.c_str(), nullptr, MS_BIND, nullptr), 0);
    for (const char* place : {"/sys", "/dev"})
      ASSERT_EQ(mount("none", place, "tmpfs", 0, "mode=755"), 0);
    mounted_ = true;
    for (const char* made : {"/sys/devices/system", "/sys/dev/char", "/sys/class/drm",
                             "/sys/bus/pci/devices", "/dev/dri"})
      fs::create_directories(made);
    ASSERT_EQ(mount(kept.c_str(), "/sys/devices/system", nullptr, MS_MOVE, nullptr), 0);
    MakeNode("/dev/null", makedev(1, 3), 0666);
    MakeNode("/dev/urandom", makedev(1, 9), 0666);
    fs::copy("tests/system/libmock_amdgpu.so", mock_);
    launch.environment["LD_PRELOAD"] = mock_;
  }

  ~Cards() override {
    if (!mounted_) return;
    for (const char* place : {"/sys", "/dev"}) umount2(place, MNT_DETACH);
  }

  static void MakeNode(const std::string& path, dev_t number, mode_t mode) {
    ASSERT_EQ(mknod(path.c_str(), S_IFCHR, number), 0);
    ASSERT_EQ(chown(path.c_str(), 0, mode == 0666 ? 0 : kRenderGroup), 0);
    ASSERT_EQ(chmod(path.c_str(), mode), 0);
  }

  static std::string Address(int card) {
    return absl::StrFormat("0000:%02x:00.0", 0x03 + 0x70 * card);
  }
  static fs::path Folder(int card) { return "/sys/devices/pci0000:00/" + Address(card); }
  static void Set(int card, const std::string& name, uint32_t value) {
    ASSERT_TRUE(
        WriteFileAtomically(Folder(card) / ("mock_" + name), std::to_string(value), 0644).ok());
  }

  static void Plug(int card, bool apu = false) {
    const fs::path device = Folder(card);
    const std::string render = absl::StrCat("renderD", 128 + card);
    for (const auto& [name, number] :
         {std::pair(absl::StrCat("card", card), card), std::pair(render, 128 + card)}) {
      const fs::path node = device / "drm" / name;
      fs::create_directories(node);
      fs::create_directory_symlink(device, node / "device");
      std::ofstream(node / "uevent") << "DEVNAME=dri/" << name << "\n";
      std::error_code exists;
      fs::create_directory_symlink(node, absl::StrCat("/sys/dev/char/226:", number), exists);
      fs::create_directory_symlink(node, "/sys/class/drm/" + name, exists);
    }
    fs::create_directory_symlink("/sys/bus/pci", device / "subsystem");
    std::ofstream(device / "uevent") << "DRIVER=amdgpu\nPCI_SLOT_NAME=" << Address(card) << "\n";
    for (const char* id : {"vendor", "subsystem_vendor"}) std::ofstream(device / id) << "0x1002\n";
    for (const char* id : {"device", "subsystem_device"})
      std::ofstream(device / id) << (apu ? "0x15dd\n" : "0x66af\n");
    std::ofstream(device / "revision") << "0xc1\n";
    Set(card, "apu", apu);
    MakeNode("/dev/dri/" + render, makedev(226, 128 + card), 0660);
  }

  static void Unplug(int card) {
    fs::remove(absl::StrCat("/dev/dri/renderD", 128 + card));
    fs::remove_all(Folder(card));
  }

  // A further partition, as an MI300 has.
  static void AddPartition(int number) {
    const fs::path device = absl::StrCat("/sys/devices/platform/amdgpu_xcp_", number);
    const std::string render = absl::StrCat("renderD", 140 + number);
    const fs::path node = device / "drm" / render;
    fs::create_directories(node);
    fs::create_directory_symlink(device, node / "device");
    fs::create_directory_symlink(node, absl::StrCat("/sys/dev/char/226:", 140 + number));
    fs::create_directory_symlink(node, "/sys/class/drm/" + render);
    MakeNode("/dev/dri/" + render, makedev(226, 140 + number), 0660);
  }

  static void SetPower(int card, const char* name, const char* value) {
    fs::create_directory(Folder(card) / "power");
    std::ofstream(Folder(card) / "power" / name) << value << "\n";
  }

  static std::string Simulated() { return Prefix() / "libsim_gpu.so"; }

  fs::path WorkerOf(const Process& client) const {
    return "/proc/" + AwaitJob(client, "idle").at("worker_pid").dump();
  }

  size_t CountWorkers() const {
    size_t count = 0;
    for (const auto& thread :
         fs::directory_iterator(absl::StrCat("/proc/", daemon->pid(), "/task")))
      count += std::ranges::count(ReadFile(thread.path() / "children").value_or(""), ' ');
    return count;
  }

  bool StartWith(const Strings& drivers, const std::string& variables = "",
                 const std::string& config = "", Strings flags = {}) {
    for (const std::string& driver : drivers) flags.insert(flags.end(), {"--driver", driver});
    return Start(config + "\n[worker]\npaths = ['" + mock_ + "']\nenvironment = { LD_PRELOAD = '" +
                     mock_ + "'" + variables + " }",
                 flags);
  }

  bool StartPlugin(const Strings& drivers) {
    return StartWith(drivers, "", "", {"--kubelet", folder.path()}) &&
           daemon->Await("registered with the kubelet");
  }

  Json Devices() const { return Query({"devices"})["devices"]; }

 private:
  const std::string mock_ = folder.path() / "libmock_amdgpu.so";
  bool mounted_ = false;
};

TEST_F(Cards, ASandboxHasOnlyTheNodesOfItsTenantsCards) {
  Plug(0);
  Plug(1, true);
  ASSERT_TRUE(StartWith({kMesa}, "", "[tenant.default]\ndevices = [2]"));
  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding")) << client.errors();
  const fs::path nodes = WorkerOf(client) / "root/dev/dri";
  EXPECT_EQ(CountEntries(nodes), 1U);
  EXPECT_TRUE(fs::exists(nodes / fs::path(Devices()[1].at("render_node")).filename()));
  EXPECT_EQ(Jobs().at(0).at("devices"), Json{2});
}

TEST_F(Cards, OneCardIsTheDefaultDeviceAndMesaCompilesForItInTheSandbox) {
  Plug(0);
  Set(0, absl::StrCat("sensor_", AMDGPU_INFO_SENSOR_GPU_LOAD), 42);
  Set(0, absl::StrCat("sensor_", AMDGPU_INFO_SENSOR_GPU_TEMP), 61'000);
  ASSERT_TRUE(StartWith({"libpocl.so.2", kMesa}));
  const Json card = Devices().at(0);
  EXPECT_THAT(card["name"], HasSubstr("Radeon VII"));
  EXPECT_EQ(card["pci_address"], "0000:03:00.0");
  EXPECT_EQ(card["family"], "Vega");
  EXPECT_EQ(card["compute_units"], 60);
  EXPECT_EQ(card["memory_bytes"], uint64_t{16} << 30);
  EXPECT_EQ(card["memory_used_bytes"], 256 << 20);
  EXPECT_EQ(card["gtt_used_bytes"], 128 << 20);
  EXPECT_EQ(card["integrated"], false);
  EXPECT_EQ(card["load_percent"], 42);
  EXPECT_EQ(card["temperature_celsius"], 61);
  EXPECT_TRUE(card["power_watts"].is_null());

  // This user may not open the node. The driver has no argument info, so arguments are probed.
  const Outcome built =
      RunToEnd(Actor({"build", "kernel void k(global float* a) { a[0] = sqrt(a[1]); }"}, kAlice));
  EXPECT_THAT(built.output,
              testing::ContainsRegex("build 0.*binary [1-9][0-9]+ for .*vega20.*arguments 0 0 -51"))
      << built.errors;
}

TEST_F(Cards, TwoIdenticalCardsAndAnApuAreToldApart) {
  Plug(0);
  Plug(1);
  ASSERT_TRUE(StartWith({kMesa}));
  const Json two = Devices();
  ASSERT_EQ(two.size(), 2U);
  EXPECT_THAT((Strings{two[0]["pci_address"], two[1]["pci_address"]}),
              testing::UnorderedElementsAre(Address(0), Address(1)));
  Unplug(0);
  Unplug(1);
  Plug(0, true);
  ASSERT_TRUE(StartWith({kMesa}));
  EXPECT_EQ(Devices().at(0)["integrated"], true);
  EXPECT_EQ(Devices().at(0)["family"], "Raven");
}

TEST_F(Cards, ACardThatFailsIsUnhealthyAndPodsKeepTheirOwn) {
  Plug(0);
  Plug(1);
  Kubelet kubelet(folder.path());
  ASSERT_TRUE(StartPlugin({kMesa, "libpocl.so.2"}));
  const int each = static_cast<int>(kubelet.HealthyUnits().size() / 2);
  const fs::path on_first = kubelet.StartPod("team", "first", each);
  const fs::path on_second = kubelet.StartPod("team", "second", each);
  Unplug(0);
  ASSERT_TRUE(Eventually([&] { return std::ssize(kubelet.HealthyUnits()) == each; }));
  EXPECT_THAT(kubelet.HealthyUnits(), testing::Each(HasSubstr(Address(1))));
  EXPECT_THAT(RunToEnd(InPod(on_first, Actor({"platforms"}))).errors,
              HasSubstr("this pod may use none of its devices"));
  EXPECT_THAT(RunToEnd(InPod(on_second, Actor({"platforms"}))).output, HasSubstr("platforms 1"));
  Unplug(1);
  ASSERT_TRUE(Eventually([&] { return Devices().size() == 1; }));
  EXPECT_THAT(kubelet.HealthyUnits(), testing::IsEmpty()) << "the CPU is offered in their place";
}

TEST_F(Cards, APausedPodComesBackOnItsOwnCardThoughTheIdsHaveChanged) {
  Plug(1);
  Kubelet kubelet(folder.path());
  ASSERT_TRUE(StartPlugin({kMesa}));
  Process client(InPod(kubelet.StartPod("team", "pod", 1), Actor({"hold", "1"})));
  ASSERT_TRUE(client.Await("holding")) << client.errors();
  ASSERT_TRUE(Does({"pause", "1"}));
  daemon->Signal(SIGTERM);
  ASSERT_EQ(daemon->Finish(), 0);

  // Mesa lists them as /dev/dri does, forwards or backwards.
  Unplug(1);
  for (const int card : {0, 1, 2}) Plug(card);
  ASSERT_TRUE(StartPlugin({kMesa}));
  ASSERT_EQ(Devices().at(1)["pci_address"], Address(1));
  EXPECT_TRUE(Does({"resume", "1"}, "on device 2"));
  EXPECT_EQ(client.Finish(), 0) << client.errors();
}

TEST_F(Cards, IdsStayWhenCardsGoAndComeSoJobsAndDrainsKeepTheirCards) {
  Plug(0);
  Plug(1);
  ASSERT_TRUE(StartWith({kMesa}));
  const Json before = Devices();
  const int first = before.at(0)["pci_address"] == Address(0) ? 0 : 1;
  ASSERT_TRUE(Does({"drain", "--device", "1"}));
  Unplug(first);
  ASSERT_TRUE(Eventually([&] { return Devices().size() == 1; }));
  EXPECT_EQ(Devices()[0]["id"], 2);
  EXPECT_EQ(Devices()[0]["state"], "ready");

  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding")) << client.errors();
  ASSERT_TRUE(Does({"restart"}));
  EXPECT_EQ(Jobs().at(0).at("devices"), Json{2});
  EXPECT_TRUE(Refuses({"drain", "--device", "2"}, "cannot move job 1"));
  ASSERT_TRUE(Does({"drain", "--device", "2", "--undo"}));

  Plug(2);
  Plug(first);
  ASSERT_TRUE(Eventually([&] { return Devices().size() == 3; }));
  const Json after = Devices();
  for (const int index : {0, 1})
    EXPECT_EQ(after[index]["pci_address"], before[index]["pci_address"]);
  EXPECT_EQ(after[0]["state"], "drained");
  EXPECT_EQ(after[1]["jobs"], 1);
  EXPECT_EQ(client.Finish(), 0) << client.errors();
}

TEST_F(Cards, ACardWithNoDriverIsReportedWithWhatToInstall) {
  Plug(0);
  ASSERT_TRUE(StartWith({"libpocl.so.2"}));
  EXPECT_THAT(RunToEnd(Clutch({"devices"})).errors,
              HasSubstr("at 0000:03:00.0 has no OpenCL driver: install"));
  EXPECT_EQ(RunToEnd(Clutch({"doctor"})).status, 1);
}

TEST_F(Cards, ACardWhoseIoctlFailsIsLeftOutOfServiceAndOfTheSandbox) {
  Plug(0);
  Plug(1);
  Set(0, "failing_query", AMDGPU_INFO_MEMORY + 1);
  ASSERT_TRUE(StartWith({kMesa}));
  const Json list = Query({"devices"});
  ASSERT_EQ(list["devices"].size(), 1U);
  EXPECT_THAT(list["problems"].at(0), HasSubstr("cannot query its memory: Input/output error"));
  EXPECT_EQ(list["card_problems"].at(0), list["problems"].at(0));
  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding"));
  const fs::path root = WorkerOf(client) / "root";
  EXPECT_TRUE(fs::exists(root / "dev/dri/renderD129"));
  EXPECT_EQ(CountEntries(root / "dev/dri"), 1U);
  EXPECT_FALSE(fs::exists(root / Folder(0).relative_path()));
}

TEST_F(Cards, OnlyAResetThatLosesVramEndsItsJobsAndTheCardReturnsToService) {
  Plug(0);
  ASSERT_TRUE(StartWith({kMesa}));
  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding"));
  Set(0, "resets", 1);
  ASSERT_TRUE(daemon->Await("0000:03:00.0 was reset"));
  EXPECT_EQ(RunToEnd(Actor({"hold", "1"})).status, 0);
  EXPECT_FALSE(AwaitJob(client, "idle").is_null());
  // The kernel finds that out only later in a reset.
  Set(0, "lost_vram", 1);
  EXPECT_TRUE(client.Await("0000:03:00.0 was reset and lost its VRAM"));
  EXPECT_EQ(client.Finish(), 1);
  EXPECT_EQ(RunToEnd(Actor({"hold", "1"})).status, 0);
}

TEST_F(Cards, TheLaterOfMesasDriversServesACardAndIsSwitchedOn) {
  Plug(0);
  ASSERT_TRUE(StartWith({kMesa, Simulated()}, ", SIM_GPU_LIKE = 'mesa'"));
  const Json devices = Devices();
  ASSERT_EQ(devices.size(), 1U);
  EXPECT_THAT(devices[0]["driver"], HasSubstr("Simulated GPU"));
  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding"));
  EXPECT_THAT(ReadFile(WorkerOf(client) / "environ").value(), HasSubstr("RUSTICL_ENABLE=radeonsi"));
}

TEST_F(Cards, ACardsPartitionsAreItsDevicesAndWorkersSeeTheirNodes) {
  Plug(0);
  AddPartition(0);
  ASSERT_TRUE(StartWith({Simulated()}, ", SIM_GPU_LIKE = 'rocm', SIM_GPU_DEVICES = '2'"));
  const Json devices = Devices();
  ASSERT_EQ(devices.size(), 2U);
  for (const Json& device : devices) {
    EXPECT_EQ(device["pci_address"], Address(0));
    EXPECT_EQ(device["memory_bytes"], uint64_t{4} << 30);
  }
  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding"));
  EXPECT_TRUE(fs::exists(WorkerOf(client) / "root/dev/dri/renderD140"));
}

TEST_F(Cards, AnIdleCardIsLeftToSleep) {
  Plug(0);
  SetPower(0, "control", "auto");
  Set(0, absl::StrCat("sensor_", AMDGPU_INFO_SENSOR_GPU_LOAD), 42);
  ASSERT_TRUE(StartWith({Simulated()}, ", SIM_GPU_LIKE = 'rocm'"));
  ASSERT_TRUE(Eventually([&] { return CountWorkers() == 1; }));
  ASSERT_TRUE(Eventually([&] { return CountWorkers() == 0; }));
  SetPower(0, "runtime_status", "suspended");
  EXPECT_TRUE(Devices().at(0)["load_percent"].is_null());
  EXPECT_EQ(CountWorkers(), 0U);
  EXPECT_TRUE(Solves(Solve()));
  EXPECT_TRUE(Eventually([&] { return Jobs().empty() && CountWorkers() == 1; }));
}

TEST_F(Cards, DoctorSaysWhoCanOpenTheNodes) {
  Plug(0);
  ASSERT_TRUE(StartWith({Simulated()}, ", SIM_GPU_LIKE = 'rocm'"));
  const auto diagnosis = [&] { return RunToEnd(Clutch({"doctor"})).output; };
  constexpr char kNode[] = "/dev/dri/renderD128";
  EXPECT_THAT(diagnosis(), testing::ContainsRegex(
                               "ok +nodes +/dev/dri/renderD128 can be opened by the group 61099"));
  // As logind does for the user at the console.
  ASSERT_EQ(RunToEnd({{"setfacl", "-m", absl::StrCat("user:", kAlice, ":rw"), kNode}}).status, 0);
  EXPECT_THAT(diagnosis(), testing::ContainsRegex("warning +nodes +[^\n]* by 61001, the group"));
  ASSERT_EQ(chmod(kNode, 0600), 0);
  EXPECT_THAT(diagnosis(), HasSubstr("by root and the daemon alone"));
  ASSERT_EQ(chmod(kNode, 0666), 0);
  EXPECT_THAT(diagnosis(), HasSubstr("by everyone, past every quota"));
}

TEST_F(Cards, ACardThatDisappearsEndsItsJobsAndIsServedWhenItIsBack) {
  Plug(0);
  ASSERT_TRUE(StartWith({kMesa}));
  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding"));
  Unplug(0);
  EXPECT_TRUE(client.Await("0000:03:00.0 disappeared"));
  EXPECT_TRUE(Eventually([&] { return Devices().empty(); }));
  Plug(0);
  ASSERT_TRUE(Eventually([&] { return Devices().size() == 1; }));
  EXPECT_EQ(RunToEnd(Actor({"hold", "1"})).status, 0);
}

}  // namespace
}  // namespace clutch::test
