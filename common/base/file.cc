#include "common/base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "common/base/error.h"
#include "common/base/log.h"

namespace hearth {
namespace {

Descriptor open_for_reading(const std::filesystem::path& path, int flags) {
  Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (!descriptor.valid()) fail_errno(ErrorCode::kBadInput, "cannot open " + path.string());
  return descriptor;
}

struct stat status_of(const Descriptor& descriptor) {
  struct stat status {};
  if (fstat(descriptor.get(), &status) != 0) fail_errno(ErrorCode::kInternal, "fstat");
  return status;
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno(ErrorCode::kExhausted, "cannot make a pipe");
  read_end = Descriptor(ends[0]);
  write_end = Descriptor(ends[1]);
}

void Descriptor::close() {
  if (valid()) ::close(std::exchange(fd_, -1));
}

// O_NONBLOCK: opening a named pipe would otherwise wait for a writer.
File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open_for_reading(path_, O_NONBLOCK)) {
  const struct stat status = status_of(descriptor_);
  if (!S_ISREG(status.st_mode)) bad_input("{} is not a regular file", path_.string());
  size_ = status.st_size;
}

FileStamp File::stamp() const {
  const struct stat status = status_of(descriptor_);
  return {static_cast<uint64_t>(status.st_size),
          status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void File::read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_.get(), out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(ErrorCode::kBadInput, "cannot read " + path_.string());
    if (count == 0) bad_input("{} is truncated: it ends before byte {}", path_.string(), offset);
    offset += count;
    out = out.subspan(count);
  }
}

void File::drop_from_cache(uint64_t offset, uint64_t bytes) const {
  posix_fadvise(descriptor_.get(), offset, bytes, POSIX_FADV_DONTNEED);
}

std::string read_file(const std::filesystem::path& path, size_t max_bytes) {
  // Opening stdin by name would fail for a socket, and start a file again from its beginning.
  const Descriptor descriptor =
      path == "/dev/stdin" ? Descriptor(dup(STDIN_FILENO)) : open_for_reading(path, 0);
  std::string content;
  std::array<char, 1 << 16> piece{};
  while (true) {
    const ssize_t count = ::read(descriptor.get(), piece.data(), piece.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(ErrorCode::kBadInput, "cannot read " + path.string());
    if (count == 0) return content;
    if (content.size() + count > max_bytes) {
      bad_input("{} is larger than the limit of {} bytes", path.string(), max_bytes);
    }
    content.append(piece.data(), count);
  }
}

void write_all(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(ErrorCode::kInternal, fmt::format("cannot write {}", name));
    bytes.remove_prefix(count);
  }
}

AtomicFile::AtomicFile(std::filesystem::path path, const std::filesystem::path& draft_folder)
    : path_(std::move(path)),
      draft_((draft_folder.empty() ? path_.parent_path() : draft_folder) /
             fmt::format("{}.{}.tmp", path_.filename().string(), gettid())) {
  // A rename would fail on a folder, and would replace a device or a pipe.
  std::error_code ignored;
  if (std::filesystem::exists(path_, ignored) &&
      !std::filesystem::is_regular_file(path_, ignored)) {
    bad_input("cannot write {}: it is not a regular file", path_.string());
  }
  descriptor_ = Descriptor(open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!descriptor_.valid()) fail_errno(ErrorCode::kBadInput, "cannot write " + path_.string());
}

AtomicFile::~AtomicFile() {
  if (descriptor_.valid()) unlink(draft_.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  write_all(descriptor_.get(), bytes, path_.native());
}

void AtomicFile::commit() {
  if (fsync(descriptor_.get()) != 0 || rename(draft_.c_str(), path_.c_str()) != 0) {
    fail_errno(ErrorCode::kBadInput, "cannot write " + path_.string());
  }
  descriptor_.close();
}

void check_writable(const std::filesystem::path& path) { const AtomicFile trial(path); }

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.append(content);
  file.commit();
}

Descriptor lock_file(const std::filesystem::path& path, std::string_view waiting_note) {
  while (true) {
    mkdir(path.parent_path().c_str(), 0777);
    Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file.valid()) fail_errno(ErrorCode::kBadInput, "cannot write " + path.string());
    int result = flock(file.get(), LOCK_EX | LOCK_NB);
    if (result != 0 && errno == EWOULDBLOCK) {
      log::info("{}", waiting_note);
      do {
        result = flock(file.get(), LOCK_EX);
      } while (result != 0 && errno == EINTR);
    }
    if (result != 0) fail_errno(ErrorCode::kBadInput, "cannot lock " + path.string());
    // A holder may delete the file as it leaves, and a lock on a deleted file excludes nobody.
    struct stat named {};
    if (stat(path.c_str(), &named) == 0 && named.st_ino == status_of(file).st_ino) return file;
  }
}

TemporaryFolder::TemporaryFolder() {
  // A socket's path must fit in 108 bytes and gRPC reads it as a URI, so some values of TMPDIR are
  // passed over.
  constexpr size_t kLongestParent = 70;
  const std::array<const char*, 4> parents = {std::getenv("TMPDIR"), "/tmp",
                                              std::getenv("XDG_RUNTIME_DIR"), "/dev/shm"};
  for (const char* parent : parents) {
    if (parent == nullptr || parent[0] != '/') continue;
    const std::string_view name(parent);
    if (name.size() > kLongestParent || name.find_first_of("%?#,") != name.npos) continue;
    std::string pattern = fmt::format("{}/hearth-XXXXXX", parent);
    if (mkdtemp(pattern.data()) != nullptr) {
      path_ = pattern;
      return;
    }
  }
  fail_errno(ErrorCode::kUnavailable, "cannot create a temporary folder (set TMPDIR)");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace hearth
