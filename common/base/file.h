#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace hearth {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { close(); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  void close();
  // The caller owns it from now on.
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// Both ends close on exec.
struct Pipe {
  Pipe();

  Descriptor read_end, write_end;
};

// Tells one version of a file from the next.
struct FileStamp {
  uint64_t size = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// A regular file, open for reading. Thread-safe. It is read and not mapped, so that a file cut
// short under us gives an error and not SIGBUS.
class File {
 public:
  explicit File(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }  // As it was when opened.
  FileStamp stamp() const;                 // As it is now.

  // Fills all of `out`, or throws.
  void read(uint64_t offset, std::span<std::byte> out) const;

  // Lets the kernel drop this range from the page cache.
  void drop_from_cache(uint64_t offset, uint64_t bytes) const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// All of a file or pipe. One longer than `max_bytes` is bad input.
std::string read_file(const std::filesystem::path& path, size_t max_bytes);

// Writes all of `bytes` to `fd`. `name` is for the error.
void write_all(int fd, std::string_view bytes, std::string_view name);

// A file that takes its name only once it is whole: readers see the old content or the new, never a
// part. Without commit(), nothing is left of it. Not thread-safe.
class AtomicFile {
 public:
  // Bad input if the file could not be written there. `draft_folder` must be on the same file
  // system; by default it is the file's own.
  explicit AtomicFile(std::filesystem::path path, const std::filesystem::path& draft_folder = {});
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::string_view bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  Descriptor descriptor_;
};

// Bad input if write_file_atomically() could not write there.
void check_writable(const std::filesystem::path& path);

void write_file_atomically(const std::filesystem::path& path, std::string_view content);

// Takes an exclusive lock on `path`, which it creates with its folder, until the result is closed.
// If another process holds it, logs `waiting_note` and waits.
Descriptor lock_file(const std::filesystem::path& path, std::string_view waiting_note);

// A new folder that only this user can enter, removed with its content on destruction.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace hearth
